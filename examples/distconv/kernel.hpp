// oneDNN's primitives, for versions 2 and 3, with scratch that the caller's layer allocates.
#pragma once

#include "tensor.hpp"

#include <oneapi/dnnl/dnnl.hpp>

#include <initializer_list>
#include <unordered_map>

namespace distconv {

inline const dnnl::engine& cpu() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

/// Row-major floats. In this layout oneDNN convolves through im2col, which takes scratch.
inline dnnl::memory::desc plain(const dnnl::memory::dims& dims) {
  dnnl::memory::dims strides(dims.size(), 1);
  for (std::size_t i = dims.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * dims[i];
  return {dims, dnnl::memory::data_type::f32, strides};
}

inline dnnl::memory::desc plain(const Layout& layout, const Box& box) {
  const Extents size = box.extents();
  return plain({layout.batch, layout.channels, size[0], size[1], size[2]});
}

template <class Primitive>
class Kernel {
 public:
  using Description = typename Primitive::primitive_desc;

  Kernel() = default;

  /// `arguments` are those of the operation. A backward kernel also takes the forward one.
  template <class... Arguments, class... Forward>
  explicit Kernel(const std::tuple<Arguments...>& arguments, const Forward&... forward) {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    description_ = std::apply(
        [&](const auto&... operation) {
#if DNNL_VERSION_MAJOR >= 3
          return Description(cpu(), operation..., forward.description()..., attributes);
#else
          return Description(typename Primitive::desc(operation...), attributes, cpu(), forward.description()...);
#endif
        },
        arguments);
    primitive_ = Primitive(description_);
  }

  [[nodiscard]] const Description& description() const { return description_; }

  void operator()(std::initializer_list<std::pair<int, float*>> arguments) const {
    const Buffer scratch(static_cast<std::int64_t>((description_.scratchpad_desc().get_size() + 3) / sizeof(float)));
    std::unordered_map<int, dnnl::memory> memories{
        {DNNL_ARG_SCRATCHPAD, {description_.scratchpad_desc(), cpu(), scratch.data()}}};
    for (const auto& [argument, data] : arguments) {
      memories[argument] = {description_.query_md(dnnl::query::exec_arg_md, argument), cpu(), data};
    }
    dnnl::stream stream(cpu());
    primitive_.execute(stream, memories);
    stream.wait();
  }

 private:
  Description description_;
  Primitive primitive_;
};

}  // namespace distconv
