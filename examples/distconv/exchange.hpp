// Gives each rank a box of a sharded volume, from whichever ranks hold it: a halo, a realignment or a gather.
#pragma once

#include "tensor.hpp"

#include <functional>
#include <vector>

namespace distconv {

class Exchange {
 public:
  /// `wanted_by(rank)` is the box that each rank gets.
  Exchange(const Layout& layout, const std::function<Box(int)>& wanted_by);

  /// Returns the wanted box. What lies outside the volume is 0.
  TensorPointer fetch(const Tensor& local);
  /// The transpose of `fetch`: returns the local box, summed over every rank that wanted part of it.
  TensorPointer give_back(const Tensor& wanted);

  [[nodiscard]] const Box& wanted() const { return wanted_; }
  /// Call it before the first transfer.
  void make_buffer() { buffer_ = Buffer(count_); }
  /// Holds all that is sent and received.
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }

 private:
  struct Message {
    int peer;
    Box box;
    std::int64_t offset, count;
  };

  void transfer(const Tensor& from, const std::vector<Message>& sent, const Tensor& to,
                const std::vector<Message>& received);

  Layout layout_;
  Box wanted_;
  std::vector<Message> mine_, theirs_;  // parts of my box that peers want, and parts of theirs that I want
  std::int64_t count_ = 0;
  Buffer buffer_;
};

}  // namespace distconv
