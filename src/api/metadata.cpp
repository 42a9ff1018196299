// The functions of the C API that take text.
#include <layermem/layermem.h>
#include <layermem/source.h>

#include "api/guarded.hpp"
#include "recorder/code_sites.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace {

using namespace layermem;
using api::with_metadata;
using recorder::bounded;
using recorder::Registry;

/// `float32` and `float8_e4m3` name their bits. Returns 0 if `dtype` does not.
std::size_t element_bytes_of(const std::string& dtype) {
  if (dtype == "bool") return 1;
  const std::size_t digit = dtype.find_first_of("0123456789");
  const std::size_t bits = digit == std::string::npos ? 0 : std::strtoul(dtype.c_str() + digit, nullptr, 10);
  return bits % 8 == 0 ? bits / 8 : 0;
}

std::optional<Bytes> bytes_of(const std::vector<std::int64_t>& shape, std::size_t element_bytes) {
  auto bytes = static_cast<Bytes>(element_bytes);
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) return std::nullopt;
  }
  return bytes;
}

/// Nothing if the description makes no sense.
std::optional<TensorFigures> figures_of(const layermem_tensor* callers) {
  // A caller that was compiled with an earlier header has only the start of the struct.
  if (callers == nullptr || callers->size < offsetof(layermem_tensor, duplicate_bytes)) return std::nullopt;
  layermem_tensor whole{};
  const layermem_tensor* given = &whole;
  std::memcpy(&whole, callers, std::min(callers->size, sizeof whole));
  if (given->space > UINT8_MAX || given->dimensions > LAYERMEM_MAX_DIMENSIONS ||
      (given->global_shape == nullptr && given->dimensions != 0) || given->role < LAYERMEM_WEIGHT ||
      given->role > UINT8_MAX || !can_be_declared(static_cast<Role>(given->role))) {
    return std::nullopt;
  }
  const auto shape = [&](const std::int64_t* extents, const std::vector<std::int64_t>& otherwise) {
    return extents == nullptr ? otherwise : std::vector(extents, extents + given->dimensions);
  };
  TensorFigures tensor;
  tensor.name = bounded(given->name);
  tensor.role = static_cast<Role>(given->role);
  tensor.dtype = bounded(given->dtype);
  tensor.global_shape = shape(given->global_shape, {});
  tensor.local_shape = shape(given->local_shape, tensor.global_shape);
  tensor.stored_shape = shape(given->stored_shape, tensor.local_shape);
  tensor.border_copy = given->border_copy != 0;
  if (given->shard_counts != nullptr && given->shard_index != nullptr) {
    tensor.shard_counts = shape(given->shard_counts, {});
    tensor.shard_index = shape(given->shard_index, {});
  }

  const std::size_t element = given->element_bytes != 0 ? given->element_bytes : element_bytes_of(tensor.dtype);
  const std::optional<Bytes> local = bytes_of(tensor.local_shape, element),
                             stored = bytes_of(tensor.stored_shape, element);
  if (element == 0 || element > UINT32_MAX || !local || !stored || *stored < *local) return std::nullopt;
  tensor.bytes = *stored;
  tensor.halo_bytes = *stored - *local;
  tensor.duplicate_bytes = static_cast<Bytes>(std::min<std::size_t>(given->duplicate_bytes, *local));
  return tensor;
}

}  // namespace

uint32_t layermem_layer(const char* name, const char* type) {
  std::uint32_t id = 0;
  with_metadata([&](Registry& registry, const Registry::Append& append) {
    id = registry.layer(name == nullptr || *name == '\0' ? "(unnamed)" : bounded(name), bounded(type), append);
  });
  return id;
}

void layermem_set_type(uint32_t layer, const char* type) {
  with_metadata([&](Registry& registry, const Registry::Append& append) {
    registry.set_type(LayerId{layer}, bounded(type), append);
  });
}

size_t layermem_layer_name(uint32_t layer, char* buffer, size_t size) {
  size_t length = api::copy_out("", buffer, size);
  with_metadata([&](Registry& registry, const Registry::Append& /*append*/) {
    length = api::copy_out(registry.name_of(LayerId{layer}), buffer, size);
  });
  return length;
}

uint32_t layermem_define_site(const layermem_site* site) {
  if (site == nullptr || site->size < sizeof *site || !recorder::wants_sites()) return 0;
  std::uint32_t id = 0;
  with_metadata([&](Registry& registry, const Registry::Append& append) {
    id = registry.site(
        {Site{bounded(site->file), site->line, bounded(site->function)},
         Site{bounded(site->own_file), site->own_line, bounded(site->own_function)}, bounded(site->operator_name)},
        append);
  });
  return id;
}

void layermem_tag(const char* key, const char* value) {
  with_metadata(
      [&](Registry& registry, const Registry::Append& append) { registry.tag(bounded(key), bounded(value), append); });
}

void layermem_add_source(layermem_space space, const char* name, size_t min_block) {
  if (space > UINT8_MAX) return;
  with_metadata([&](Registry& registry, const Registry::Append& append) {
    registry.source({static_cast<SpaceId>(space), bounded(name), static_cast<Bytes>(min_block)}, append);
  });
}

void layermem_add_framework_source(layermem_space space, const char* name) {
  if (space > UINT8_MAX) return;
  with_metadata([&](Registry& registry, const Registry::Append& append) {
    registry.source({static_cast<SpaceId>(space), bounded(name), 0, true}, append);
  });
}

int layermem_has_source(layermem_space space, const char* name) {
  bool is_listed = false;
  with_metadata([&](Registry& registry, const Registry::Append& /*append*/) {
    is_listed = space <= UINT8_MAX && registry.has_source(static_cast<SpaceId>(space), bounded(name));
  });
  return is_listed ? 1 : 0;
}

void layermem_notice(const char* text) {
  if (!recorder::gate.ring.is_open()) return;
  with_metadata([&](Registry& /*registry*/, const Registry::Append& append) {
    write_metadata(journal::NoticeMetadata{bounded(text)}, append);
  });
}

void layermem_on_allocator_figure(layermem_space space, const char* name, size_t value) {
  if (!recorder::gate.ring.is_open() || space > UINT8_MAX) return;
  with_metadata([&](Registry& /*registry*/, const Registry::Append& append) {
    write_metadata(journal::FigureMetadata{static_cast<SpaceId>(space), bounded(name), static_cast<Bytes>(value)},
                   append);
  });
}

void layermem_on_allocator_settings(layermem_space space, const char* settings) {
  if (!recorder::gate.ring.is_open() || space > UINT8_MAX) return;
  with_metadata([&](Registry& /*registry*/, const Registry::Append& append) {
    write_metadata(journal::SettingsMetadata{static_cast<SpaceId>(space), bounded(settings)}, append);
  });
}

void layermem_mark(const char* name) {
  if (!recorder::gate.ring.is_open()) return;
  with_metadata([&](Registry& /*registry*/, const Registry::Append& append) {
    write_metadata(journal::MarkMetadata{bounded(name)}, append);
  });
}

size_t layermem_tensor_bytes(const layermem_tensor* tensor) {
  Bytes bytes = 0;
  api::guarded([&] { bytes = figures_of(tensor).value_or(TensorFigures{}).bytes; });
  return static_cast<size_t>(bytes);
}

void layermem_describe(uint32_t layer, const layermem_tensor* tensor) {
  if (!recorder::gate.ring.is_open()) return;
  with_metadata([&](Registry& /*registry*/, const Registry::Append& append) {
    if (std::optional<TensorFigures> figures = figures_of(tensor)) {
      write_metadata(journal::TensorMetadata{static_cast<SpaceId>(tensor->space), LayerId{layer},
                                             reinterpret_cast<std::uintptr_t>(tensor->address), std::move(*figures)},
                     append);
    } else {
      append({.stamp = {.kind = journal::Kind::dropped}});
    }
  });
}
