// Volumes, their parts, and the process grid that they are split over.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <new>

namespace distconv {

using Extents = std::array<std::int64_t, 3>;  // D, H, W

/// A part of a volume, in the volume's coordinates. A halo may reach beyond the volume.
struct Box {
  Extents begin{}, end{};

  [[nodiscard]] Extents extents() const { return {end[0] - begin[0], end[1] - begin[1], end[2] - begin[2]}; }
  [[nodiscard]] std::int64_t volume() const { return extents()[0] * extents()[1] * extents()[2]; }
  [[nodiscard]] Box within(const Box& other) const {
    Box common;
    for (int d = 0; d < 3; ++d) {
      common.begin[d] = std::max(begin[d], other.begin[d]);
      common.end[d] = std::max(common.begin[d], std::min(end[d], other.end[d]));
    }
    return common;
  }
  bool operator==(const Box&) const = default;
};

/// Rank coordinates vary fastest in W. The default grid stands for a volume that every rank holds whole.
struct Grid {
  Extents parts{1, 1, 1};
  int rank = 0;

  [[nodiscard]] int size() const { return static_cast<int>(parts[0] * parts[1] * parts[2]); }

  [[nodiscard]] Extents place_of(int of_rank) const {
    return {of_rank / parts[2] / parts[1] % parts[0], of_rank / parts[2] % parts[1], of_rank % parts[2]};
  }

  /// Each of p parts of n gets n / p, and the first n mod p get one more.
  [[nodiscard]] Box part(const Extents& volume, int of_rank) const {
    Box box;
    for (int d = 0; d < 3; ++d) {
      const std::int64_t index = place_of(of_rank)[d], each = volume[d] / parts[d], longer = volume[d] % parts[d];
      box.begin[d] = index * each + std::min(index, longer);
      box.end[d] = box.begin[d] + each + (index < longer ? 1 : 0);
    }
    return box;
  }
};

/// Zeroed floats, aligned for oneDNN.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::int64_t count)
      : bytes_(count * sizeof(float)),
        data_(count == 0 ? nullptr : static_cast<float*>(operator new(bytes_, alignment))) {
    std::fill_n(data(), count, 0.0F);
  }

  [[nodiscard]] float* data() const { return data_.get(); }
  [[nodiscard]] std::size_t size() const { return bytes_ / sizeof(float); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  static constexpr std::align_val_t alignment{64};
  struct Delete {
    void operator()(float* data) const { operator delete(data, alignment); }
  };

  std::size_t bytes_ = 0;
  std::unique_ptr<float, Delete> data_;
};

/// A batch of volumes, and this rank's part of it.
struct Layout {
  std::int64_t batch = 1, channels = 1;
  Extents volume{1, 1, 1};
  Grid grid{};

  [[nodiscard]] Box local() const { return grid.part(volume, grid.rank); }
  [[nodiscard]] std::int64_t planes() const { return batch * channels; }
};

/// In N, C, D, H, W order.
struct Tensor {
  Tensor(const Layout& of, const Box& box) : layout(of), stored(box), values(of.planes() * box.volume()) {}
  explicit Tensor(const Layout& of) : Tensor(of, of.local()) {}

  Layout layout;
  Box stored;  // the local box, with any halo
  Buffer values;

  /// Calls `visit(values, count, plane, d, h)` for each row of `box`.
  template <class Visit>
  void for_each_row(const Box& box, Visit&& visit) const {
    if (box.volume() == 0) return;
    for (std::int64_t plane = 0; plane < layout.planes(); ++plane) {
      for (std::int64_t d = box.begin[0]; d < box.end[0]; ++d) {
        for (std::int64_t h = box.begin[1]; h < box.end[1]; ++h) {
          visit(at(plane, d, h, box.begin[2]), box.extents()[2], plane, d, h);
        }
      }
    }
  }

  [[nodiscard]] float* at(std::int64_t plane, std::int64_t d, std::int64_t h, std::int64_t w) const {
    const Extents size = stored.extents();
    return values.data() + ((plane * size[0] + d - stored.begin[0]) * size[1] + h - stored.begin[1]) * size[2] + w -
           stored.begin[2];
  }
};

using TensorPointer = std::shared_ptr<Tensor>;

/// Copies the part that both tensors store.
inline void copy_common(const Tensor& from, const Tensor& to) {
  const Box common = from.stored.within(to.stored);
  from.for_each_row(common, [&](const float* row, std::int64_t count, auto plane, auto d, auto h) {
    std::copy_n(row, count, to.at(plane, d, h, common.begin[2]));
  });
}

/// A value in [-1, 1) that depends only on its arguments, so that every grid computes the same model and data.
inline float noise(std::uint64_t stream, std::uint64_t index) {
  std::uint64_t bits = (stream << 40U) + index + 1;
  for (int round = 0; round < 3; ++round) bits = (bits ^ (bits >> 29U)) * 0x9e3779b97f4a7c15U;
  return static_cast<float>(bits >> 40U) / (1U << 23U) - 1;
}

}  // namespace distconv
