// What one frame of a stack says: whose code it is, and what that code does.
#pragma once

#include <layermem/figures.hpp>

#include <string_view>

namespace layermem::importing {

struct Frame {
  enum Code : std::uint8_t { native, internal, installed, own };
  enum Job : std::uint8_t {
    nothing,
    forward,
    resumed_forward,  // its rest, after a graph break
    generated,        // Inductor runs a graph; the model's frames inside this one are where that graph came from
    backward,
    recompute,
    optimizer,
    closure,
    weights,
    cublas_workspace,
    aten_operator,
    backward_node,
  };

  Site site;  // of Python, with `/` in its path; of an operator or a node, only its name
  Code code = native;
  Job job = nothing;

  /// The file's name without its folders and its extension.
  [[nodiscard]] std::string_view stem() const;
};

Frame frame_of(std::string_view file, std::int64_t line, std::string_view function);

}  // namespace layermem::importing
