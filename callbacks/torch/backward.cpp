// Follows the autograd engine. Modules' backward hooks would add nodes, fail on in-place operations and raise the peak.
#include "parts.hpp"

#include <ATen/record_function.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

namespace layermem::libtorch {
namespace {

namespace autograd = torch::autograd;

at::CallbackHandle backward_callback = 0;

/// Null unless the node accumulates a leaf's gradient. Only those have the highest sequence number.
const c10::TensorImpl* leaf_of(const autograd::Node* node) {
  if (node == nullptr || node->sequence_nr() != UINT64_MAX || typeid(*node) != typeid(autograd::AccumulateGrad))
    return nullptr;
  return static_cast<const autograd::AccumulateGrad*>(node)->variable.unsafeGetTensorImpl();
}

std::optional<Owner> parameter_of(const autograd::Node* node) {
  const c10::TensorImpl* leaf = leaf_of(node);
  return leaf == nullptr ? std::nullopt : owner_of(*leaf);
}

void relabel_gradient(const at::Tensor& gradient, const std::optional<Owner>& owner) {
  if (owner && gradient.defined()) relabel(*gradient.unsafeGetTensorImpl(), owner->layer, Role::gradient);
}

/// Sees each share of a weight's gradient. That of a tied weight may wait through all of backward for the other.
struct GradientHook final : autograd::FunctionPostHook {
  explicit GradientHook(const autograd::Node& hooked) : node(hooked) {}

  autograd::variable_list operator()(const autograd::variable_list& results,
                                     const autograd::variable_list& /*inputs*/) override {
    for (std::size_t i = 0; attached && i < results.size() && i < node.num_outputs(); ++i) {
      relabel_gradient(results[i], parameter_of(node.next_edge(i).function.get()));
    }
    return results;
  }

  // Compiled autograd refuses a hook without this. Releases differ in whether it is const.
  // NOLINTBEGIN(modernize-use-override)
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& /*unused*/) const {}
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& /*unused*/) {}
  // NOLINTEND(modernize-use-override)

  const autograd::Node& node;
};

/// The engine keeps the inputs of a node that has a hook, but not for one that is added as the node starts.
void hook_gradients(autograd::Node& node) {
  const auto feeds_leaf = [](const autograd::Edge& edge) { return leaf_of(edge.function.get()) != nullptr; };
  const auto is_ours = [](const auto& hook) { return dynamic_cast<const GradientHook*>(hook.get()) != nullptr; };
  if (std::any_of(node.next_edges().begin(), node.next_edges().end(), feeds_leaf) &&
      std::none_of(node.post_hooks().begin(), node.post_hooks().end(), is_ours)) {
    node.add_post_hook(std::make_unique<GradientHook>(node));
  }
}

/// A task that fails runs no callback, but it does destroy them.
void arrange_end_of(int task) {
  const std::shared_ptr<void> on_failure(nullptr, [task](void* /*unused*/) { end_task(task); });
  autograd::Engine::get_default_engine().queue_callback([task, on_failure] { end_task(task); });
}

RunningNode running_node_of(const at::RecordFunction& function, const autograd::Node* node) {
  const auto number = static_cast<std::uint64_t>(function.seqNr());
  const bool accumulates = number == UINT64_MAX;
  const LinesId lines = accumulates ? lines_of_accumulator(node) : lines_of_node(function.forwardThreadId(), number);
  for (std::size_t i = 0; node != nullptr && i < node->num_outputs(); ++i) {
    const autograd::Node* next = node->next_edge(i).function.get();
    if (next != nullptr && next->sequence_nr() == UINT64_MAX) set_lines_of_accumulator(next, lines);
  }
  return {lines, accumulates, lines == 0 ? nullptr : innermost_frame(), function.name()};
}

std::unique_ptr<at::ObserverContext> on_node(const at::RecordFunction& function) {
  if (!attached) return nullptr;
  const auto number = static_cast<std::uint64_t>(function.seqNr());
  const auto current = autograd::get_current_node();
  autograd::Node* node = current && current->sequence_nr() == number ? current.get() : nullptr;
  const std::optional<Owner> owner = parameter_of(node);
  const LayerId layer = owner                  ? owner->layer
                        : number == UINT64_MAX ? current_layer()
                                               : layer_of_node(function.forwardThreadId(), number);
  const int task = node == nullptr ? -1 : autograd::get_current_graph_task_id();
  if (begin_node(layer, task, finds_sites ? running_node_of(function, node) : RunningNode{})) {
    arrange_end_of(task);
    if (autograd::get_current_graph_task_keep_graph()) layermem_no_replay();
  }
  layermem_on_node();

  if (owner && !function.inputs().empty() && function.inputs()[0].isTensor()) {
    relabel_gradient(function.inputs()[0].toTensor(), owner);
  } else if (node != nullptr) {
    hook_gradients(*node);
  }
  return nullptr;
}

/// As DeepSpeed's hooks leave it, for as long as it takes to send.
bool has_gradient_in_bucket(const c10::TensorImpl& parameter) {
  const at::Tensor& gradient = parameter.grad();
  const c10::StorageImpl* storage = gradient.defined() ? storage_of(*gradient.unsafeGetTensorImpl()) : nullptr;
  return storage != nullptr && storage->nbytes() > gradient.nbytes();
}

void after_node(const at::RecordFunction& /*function*/, at::ObserverContext* /*context*/) {
  const auto node = autograd::get_current_node();
  const std::optional<Owner> owner = attached ? parameter_of(node.get()) : std::nullopt;
  if (owner && !has_gradient_in_bucket(*leaf_of(node.get()))) declare_gradient(*leaf_of(node.get()), owner->layer);
  end_node();
}

}  // namespace

void follow_backward() {
  backward_callback = at::addGlobalCallback(
      at::RecordFunctionCallback(on_node, after_node).scopes({at::RecordScope::BACKWARD_FUNCTION}).needsInputs(true));
}

void leave_backward() {
  if (backward_callback != 0) at::removeCallback(std::exchange(backward_callback, 0));
}

}  // namespace layermem::libtorch
