#include "import/frames.hpp"

#include <absl/strings/ascii.h>

#include <algorithm>

namespace layermem::importing {
namespace {

using Words = std::initializer_list<std::string_view>;

constexpr std::size_t longest_frame_text = 1024;

bool has_any(std::string_view text, Words parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

bool is_any(std::string_view text, Words words) { return std::ranges::count(words, text) != 0; }

/// What lies between the two; empty if either is missing.
std::string_view between(std::string_view text, std::string_view start, std::string_view end) {
  const std::size_t stop = text.starts_with(start) ? text.find(end, start.size()) : std::string_view::npos;
  return stop == std::string_view::npos ? "" : text.substr(start.size(), stop - start.size());
}

/// `div_Tensor` is `div`, and `sum_dim_IntList` is `sum`.
std::string_view without_overload(std::string_view name) {
  name = name.substr(0, std::ranges::find_if(name, absl::ascii_isupper) - name.begin());
  for (const std::string_view last : {"_", "_out", "_layout", "_dtype", "_device", "_memory_format", "_int", "_dim"}) {
    if (name.size() > last.size() && name.ends_with(last)) name.remove_suffix(last.size());
  }
  return name;
}

Frame native_frame(std::string_view function) {
  if (const std::string_view name = between(function, "at::_ops::", "::call("); !name.empty())
    return {{.function = "aten::" + std::string(without_overload(name))}, Frame::native, Frame::aten_operator};
  if (const std::string_view name = between(function, "torch::autograd::generated::", "::apply("); !name.empty())
    return {{.function = std::string(name)}, Frame::native, Frame::backward_node};
  if (function.starts_with("at::cuda::") && has_any(function, {"CUDABlas", "setWorkspaceForHandle", "getNewWorkspace"}))
    return {{}, Frame::native, Frame::cublas_workspace};
  const bool is_engine = function.starts_with("torch::autograd::Engine::evaluate_function");
  return {{}, Frame::native, is_engine ? Frame::backward : Frame::nothing};
}

/// `path` is in lower case, and starts with a slash.
Frame::Code code_at(std::string_view path) {
  if (has_any(path,
              {"-packages/torch/", "/pytorch/torch/", "/torch/nn/", "/torch/autograd/", "/torch/optim/",
               "/torch/utils/", "/torch/_", "-packages/layermem/", "/torchinductor_", "<eval_with_key>", "<frozen "}))
    return Frame::internal;
  if (has_any(path, {"/site-packages/", "/dist-packages/"})) return Frame::installed;
  const std::size_t windows = path.rfind("/lib/");  // as in C:/Python310/Lib/runpy.py
  const bool is_standard = windows != std::string_view::npos && path.substr(2).starts_with(":/") &&
                           has_any(path.substr(0, windows), {"/python3", "/cpython-", "conda"});
  return is_standard || has_any(path, {"/lib/python3", "/lib64/python3"}) ? Frame::internal : Frame::own;
}

Frame::Job job_in_pytorch(std::string_view path, std::string_view function) {
  if (has_any(path, {"/torch/nn/modules/"})) {
    if (function == "forward") return path.ends_with("/container.py") ? Frame::nothing : Frame::forward;
    return is_any(function, {"_apply", "__init__"}) ? Frame::weights : Frame::nothing;
  }
  if (path.ends_with("/torch/utils/checkpoint.py") && is_any(function, {"backward", "recompute_fn", "unpack_hook"}))
    return Frame::recompute;
  if (has_any(path, {"/torch/autograd/", "/torch/_tensor.py", "/torch/_functorch/"}) &&
      is_any(function, {"backward", "grad"}))
    return Frame::backward;
  if (has_any(path, {"/torch/optim/"}) && is_any(function, {"wrapper", "step"}) && !has_any(path, {"lr_scheduler"}))
    return Frame::optimizer;
  return has_any(path, {"/torch/_inductor/"}) ? Frame::generated : Frame::nothing;
}

Frame::Job job_outside_pytorch(std::string_view path, std::string_view function) {
  if (function == "forward") return Frame::forward;
  if (function.starts_with("torch_dynamo_resume_in_forward")) return Frame::resumed_forward;
  if (has_any(function, {"closure"})) return Frame::closure;
  const bool loads_model = function == "from_pretrained" && has_any(path, {"/modeling_utils.py"});
  return loads_model ? Frame::weights : Frame::nothing;
}

}  // namespace

std::string_view Frame::stem() const {
  const std::string_view name = std::string_view(site.file).substr(site.file.rfind('/') + 1);
  return name.substr(0, name.rfind('.'));
}

Frame frame_of(std::string_view file, std::int64_t line, std::string_view function) {
  function = function.substr(0, longest_frame_text);
  file.remove_prefix(file.size() - std::min(file.size(), longest_frame_text));
  if (!file.ends_with(".py") && !file.ends_with(".ipynb") && !file.starts_with('<')) return native_frame(function);

  Frame frame{{std::string(file), static_cast<std::uint32_t>(std::clamp<std::int64_t>(line, 0, UINT32_MAX)),
               std::string(function)}};
  std::ranges::replace(frame.site.file, '\\', '/');
  const std::string path = "/" + absl::AsciiStrToLower(frame.site.file);
  frame.code = code_at(path);
  frame.job = frame.code == Frame::internal ? job_in_pytorch(path, function) : job_outside_pytorch(path, function);
  return frame;
}

}  // namespace layermem::importing
