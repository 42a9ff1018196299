// Follows a graph of torch.compile as it runs. Each stretch of values that come from one layer is a call of that layer.
#include "parts.hpp"

namespace layermem::libtorch {

void begin_graph(const Origin* origins, std::size_t count) {
  const LinesId caller = count != 0 && finds_sites ? current_lines(running_node()) : 0;
  running_graph = {origins, count, call_depth(), nullptr, caller, 0, false};
}

void before_value(std::size_t number) {
  Graph& graph = running_graph;
  graph.is_weight = number < graph.count && graph.origins[number].is_weight;
  if (number >= graph.count || graph.origins[number].operator_name == nullptr) return;
  const Origin &origin = graph.origins[number], *before = std::exchange(graph.now, &origin);
  if (before == nullptr || before->layer != origin.layer || before->phase != origin.phase) {
    exit_to(graph.depth);
    const auto phase = static_cast<Phase>(origin.phase);
    if (origin.layer != 0 || phase == Phase::recompute)
      enter(origin.layer != 0 ? origin.layer : current_layer(), phase);
  }
  if (finds_sites.load(std::memory_order_relaxed)) graph.lines = lines_within(origin.lines, graph.caller);
}

void after_new_buffer(const c10::TensorImpl& buffer) {
  if (running_graph.now == nullptr) return;
  if (running_graph.is_weight) relabel(buffer, current_layer(), Role::weight);
  if (finds_sites.load(std::memory_order_relaxed)) shape_block_of(buffer);
}

void after_reused_buffer(const c10::TensorImpl& buffer) {
  c10::StorageImpl* storage = running_graph.count != 0 && attached ? storage_of(buffer) : nullptr;
  if (storage == nullptr) return;
  const c10::DataPtr& data = storage->_mutable_data_ptr_no_checks();
  // A CUDA graph's tensors lie on bare addresses, which have no context.
  const bool is_block = buffer.is_cuda() ? data.get() == data.get_context() : is_followed(*storage);
  if (!is_block || data.get() == nullptr) return;
  layermem_on_free(space_of(buffer), data.get());
  report(space_of(buffer), data.get(), storage->nbytes());
  after_new_buffer(buffer);
}

}  // namespace layermem::libtorch
