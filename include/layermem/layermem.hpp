// layermem's C++ API: the C API with scopes, tensor descriptions and reports as values. Needs C++17.
#pragma once

#include <layermem/layermem.h>
#include <layermem/source.h>
#include <layermem/figures.hpp>
#include <layermem/report.hpp>

#include <array>
#include <initializer_list>

namespace layermem {

using Space = layermem_space;
inline constexpr Space host = LAYERMEM_HOST, pinned = LAYERMEM_PINNED, managed = LAYERMEM_MANAGED;
constexpr Space cuda(int device) { return LAYERMEM_CUDA(device); }

/// A named node of the tree. Cheap to copy, and valid for the life of the process.
class Layer {
 public:
  /// The row `(outside)`.
  Layer() = default;
  explicit Layer(const char* name, const char* type = nullptr) : id_(layermem_layer(name, type)) {}
  explicit Layer(const std::string& name, const std::string& type = {}) : Layer(name.c_str(), type.c_str()) {}

  [[nodiscard]] std::uint32_t id() const { return id_; }

 private:
  std::uint32_t id_ = 0;
};

namespace detail {
struct Scope {
  Scope() = default;
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
};
}  // namespace detail

/// Records from construction to destruction. Several share one recording, which ends with the last of them. If it
/// cannot start it prints why, and the job goes on.
class Recording : detail::Scope {
 public:
  explicit Recording(const char* directory = nullptr) : number_(layermem_hold(directory)) {}
  ~Recording() { layermem_release(number_); }

  [[nodiscard]] bool started() const { return number_ != 0; }

 private:
  std::uint64_t number_;
};

/// One call of a layer, from construction to destruction.
class Call : detail::Scope {
 public:
  Call(Layer layer, Phase phase) : call_(layermem_enter(layer.id(), static_cast<layermem_phase>(phase))) {}
  ~Call() { layermem_exit(call_); }

 private:
  layermem_call call_;
};

/// A place in the source, by default the one where it is made. Making one takes a lock, so keep it, as in a `static`.
class CodeSite {
 public:
  explicit CodeSite(const char* operator_name = nullptr, const char* file = __builtin_FILE(),
                    std::uint32_t line = __builtin_LINE(), const char* function = __builtin_FUNCTION()) {
    const layermem_site site{sizeof site, file, line, function, operator_name, nullptr, 0, nullptr};
    id_ = layermem_define_site(&site);
  }
  [[nodiscard]] std::uint32_t id() const { return id_; }

 private:
  std::uint32_t id_;
};

/// While it lives, this thread's blocks have that site.
class AtSite : detail::Scope {
 public:
  explicit AtSite(CodeSite site) : AtSite(site.id()) {}
  explicit AtSite(std::uint32_t site) : before_(layermem_set_site(site)) {}
  ~AtSite() { layermem_set_site(before_); }

 private:
  std::uint32_t before_;
};

/// While it lives, this thread's allocations and frees are not recorded.
class Pause : detail::Scope {
 public:
  Pause() { layermem_pause(); }
  ~Pause() { layermem_resume(); }
};

/// Holds a mutex while it lives, unless layermem_lock gave up. Then it is false.
class LAYERMEM_LOCK_RULE(scoped_lockable) Lock : detail::Scope {
 public:
  explicit Lock(layermem_mutex& mutex) LAYERMEM_LOCK_RULE(acquire_capability(mutex))
      : held_(layermem_lock(&mutex) == 0 ? &mutex : nullptr) {}
  ~Lock() LAYERMEM_LOCK_RULE(release_capability()) {
    if (held_ != nullptr) layermem_unlock(held_);
  }

  explicit operator bool() const { return held_ != nullptr; }

 private:
  layermem_mutex* held_;
};

/// Extents in N, C, D, H, W order. It allocates nothing.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<std::int64_t> extents) : Shape(extents.begin(), extents.end()) {}
  template <class Iterator>
  Shape(Iterator first, Iterator last) {
    for (; first != last; ++first, ++size_) {
      if (size_ < extents_.size()) extents_[size_] = static_cast<std::int64_t>(*first);
    }
  }

  [[nodiscard]] const std::int64_t* data() const { return extents_.data(); }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  std::array<std::int64_t, LAYERMEM_MAX_DIMENSIONS> extents_{};
  std::size_t size_ = 0;
};

/// See layermem_tensor. An empty local shape is the global one, and an empty stored shape the local one.
struct Tensor {
  const char* name = "";
  const void* address = nullptr;
  Shape global_shape{}, local_shape{}, stored_shape{};
  Role role = Role::activation;
  const char* dtype = "float32";
  std::size_t element_bytes = 0;
  Space space = host;
  bool border_copy = false;
  std::size_t duplicate_bytes = 0;
  Shape shard_counts{}, shard_index{};
};

namespace detail {
/// It points into `tensor`. If the shapes differ in length its size is 0, which makes it count as a dropped event.
inline layermem_tensor for_c(const Tensor& tensor) {
  const std::size_t dimensions = tensor.global_shape.size();
  const auto fits = [&](const Shape& shape) { return shape.size() == 0 || shape.size() == dimensions; };
  const auto given = [](const Shape& shape) { return shape.size() == 0 ? nullptr : shape.data(); };
  const bool sound =
      fits(tensor.local_shape) && fits(tensor.stored_shape) && fits(tensor.shard_counts) && fits(tensor.shard_index);
  return {sound ? sizeof(layermem_tensor) : 0,
          tensor.name,
          static_cast<layermem_role>(tensor.role),
          tensor.space,
          tensor.address,
          tensor.dtype,
          tensor.element_bytes,
          dimensions,
          tensor.global_shape.data(),
          given(tensor.local_shape),
          given(tensor.stored_shape),
          tensor.border_copy ? 1 : 0,
          tensor.duplicate_bytes,
          given(tensor.shard_counts),
          given(tensor.shard_index)};
}
}  // namespace detail

inline std::size_t bytes_of(const Tensor& tensor) {
  const layermem_tensor described = detail::for_c(tensor);
  return layermem_tensor_bytes(&described);
}

inline void describe(Layer layer, const Tensor& tensor) {
  const layermem_tensor described = detail::for_c(tensor);
  layermem_describe(layer.id(), &described);
}

inline void declare(const void* address, std::size_t bytes, Layer layer, Role role, Space space = host) {
  layermem_declare(space, address, bytes, layer.id(), static_cast<layermem_role>(role));
}

inline void end_step() { layermem_end_step(); }
inline void mark(const char* name) { layermem_mark(name); }
inline void notice(const std::string& text) { layermem_notice(text.c_str()); }
inline void set_rank(int rank, int world_size) { layermem_set_rank(rank, world_size); }
inline void tag(const std::string& key, const std::string& value) { layermem_tag(key.c_str(), value.c_str()); }

}  // namespace layermem
