// Follows ATen's operators: which is the outermost, which autograd nodes it makes, and the shapes of large results.
#include "parts.hpp"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>

#include <cstring>
#include <string_view>

namespace layermem::libtorch {
namespace {

constexpr std::size_t least_shaped_bytes = 256U << 10U;

struct LargeBlock {
  const void* address;
  std::size_t bytes;
  std::uint64_t shape_hash;  // 0 until it has a shape
  std::uint32_t depth;       // of the innermost operator that is running, and was when the block was made
};

struct Operators {
  const at::RecordFunction* outermost;
  std::uint64_t first_node;
  RunningNode node;
  const void* frame;             // Python's innermost when it began
  std::uint32_t site;            // 0 until it allocates
  std::optional<LinesId> lines;  // most operators make no block and no node, and need none
  std::uint32_t depth;
  std::size_t large_count;
  std::array<LargeBlock, 16> large;  // the latest
};
thread_local Operators operators;

at::CallbackHandle operator_callback = 0;
std::atomic<bool> chooses_results = false;

/// PyTorch allocates to hand over results. So they are not asked for once an operator has run this often, and has never
/// had a large block. If one comes after all, it may get no shape, and all operators are asked again.
constexpr std::uint16_t most_quiet_runs = 2048, has_had_large_block = UINT16_MAX;
struct QuietRuns {
  std::atomic<const char*> name;
  std::atomic<std::uint16_t> count;
};
std::array<QuietRuns, 4096> quiet_runs;

/// No two operators share a count, or the addresses of their names would decide which blocks get shapes.
/// Null if there is no room: such an operator is always asked.
std::atomic<std::uint16_t>* quiet_runs_of(const char* name) {
  constexpr std::size_t most_probes = 16;
  const std::size_t first = reinterpret_cast<std::uintptr_t>(name) * 0x9E3779B97F4A7C15 >> 52U;
  for (std::size_t probe = 0; probe < most_probes; ++probe) {
    QuietRuns& runs = quiet_runs[(first + probe) % quiet_runs.size()];
    const char* owner = runs.name.load(std::memory_order_relaxed);
    if (owner == nullptr && runs.name.compare_exchange_strong(owner, name)) return &runs.count;
    if (owner == name) return &runs.count;
  }
  return nullptr;
}

bool may_have_large_block(const char* name) {
  std::atomic<std::uint16_t>* count = quiet_runs_of(name);
  if (count == nullptr) return true;
  std::uint16_t runs = count->load(std::memory_order_relaxed);
  if (runs < most_quiet_runs) count->compare_exchange_strong(runs, runs + 1);
  return runs != most_quiet_runs;
}

void ask_all_for_results() {
  for (auto& [name, count] : quiet_runs) {
    if (count.load(std::memory_order_relaxed) != has_had_large_block) count.store(0, std::memory_order_relaxed);
  }
}

/// Python that the operator runs itself, such as a hook, does not count.
LinesId lines_of(Operators& running) {
  if (!running.lines) {
    const bool has_no_python = running.frame == nullptr && running_graph.lines == 0;
    running.lines = has_no_python ? running.node.lines : current_lines(running.node, running.frame);
  }
  return *running.lines;
}

/// PyTorch reads this after an operator's start callbacks, and has no setter for it.
bool& needs_results(const at::RecordFunction& function) {
  auto* first_member = reinterpret_cast<char*>(const_cast<at::RecordFunction*>(&function)) + sizeof(void*);
  return reinterpret_cast<at::StepCallbacks*>(first_member)->needs_outputs_;
}

bool can_choose_results() {
  static_assert(sizeof(at::RecordFunction) >= sizeof(void*) + sizeof(at::StepCallbacks));
  const auto agrees = [](bool needs) {
    at::StepCallbacks callbacks;
    callbacks.needs_outputs_ = needs;
    const at::RecordFunction function(std::move(callbacks));
    return std::memcmp(&needs_results(function), &needs, sizeof needs) == 0;
  };
  return agrees(true) && agrees(false);
}

/// To hand over such a result, PyTorch would copy a tensor that Python holds, and wait for Python's lock to do so.
bool returns_its_argument(std::string_view name) {
  return !name.empty() && name.back() == '_' && name != "aten::resize_";
}

/// Null unless it is large enough to get a shape.
const void* large_block_of(const c10::TensorImpl& tensor) {
  c10::StorageImpl* storage = tensor.is_python_dispatch() ? nullptr : storage_of(tensor);
  const bool is_large = storage != nullptr && storage->nbytes() >= least_shaped_bytes;
  return is_large && tensor.dim() <= LAYERMEM_MAX_DIMENSIONS ? storage->_mutable_data_ptr_no_checks().get() : nullptr;
}

void set_shape(const void* address, const c10::TensorImpl& tensor) {
  const std::string dtype(c10::getDtypeNames(tensor.dtype().toScalarType()).first);
  layermem_set_shape(space_of(tensor), address, dtype.c_str(), tensor.dim(), tensor.sizes().data());
}

void shape_block(Operators& running, const c10::TensorImpl& result) {
  const void* address = large_block_of(result);
  if (address == nullptr) return;
  for (std::size_t i = 0; i < std::min(running.large_count, running.large.size()); ++i) {
    LargeBlock& block = running.large[i];
    if (block.address != address || block.depth != running.depth) continue;
    const c10::ScalarType type = result.dtype().toScalarType();
    std::uint64_t hash = static_cast<std::uint64_t>(type) + 1;
    for (const std::int64_t size : result.sizes()) hash = (hash * 0x9E3779B97F4A7C15) ^ size;
    // An outer operator's view of the whole is the shape that its caller knows.
    const bool is_whole = result.numel() * result.itemsize() == block.bytes;
    if (block.shape_hash != 0 && (!is_whole || hash == block.shape_hash)) continue;
    block.shape_hash = hash;
    set_shape(address, result);
  }
}

/// At once, and not when the outermost operator ends: a block may be freed, or the job killed, before that.
void shape_blocks(Operators& running, const at::RecordFunction& function) {
  const auto is_its = [&](const LargeBlock& block) { return block.depth >= running.depth; };
  if (std::none_of(running.large.begin(), running.large.begin() + std::min(running.large_count, running.large.size()),
                   is_its))
    return;
  std::atomic<std::uint16_t>* runs = quiet_runs_of(function.name());
  if (runs != nullptr && runs->exchange(has_had_large_block) == most_quiet_runs) ask_all_for_results();
  try {
    for (const c10::IValue& result : function.outputs()) {
      if (result.isTensor()) shape_block(running, *result.toTensor().unsafeGetTensorImpl());
      if (!result.isTensorList()) continue;
      for (const c10::IValue& each : result.toListRef()) shape_block(running, *each.toTensor().unsafeGetTensorImpl());
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a dtype without a name
  }
  for (LargeBlock& block : running.large) block.depth = std::min(block.depth, running.depth - 1);
}

std::unique_ptr<at::ObserverContext> before_operator(const at::RecordFunction& function) {
  Operators& running = operators;
  const char* name = function.name();
  if (running.depth == 0) {
    if (!attached.load(std::memory_order_relaxed)) return nullptr;
    if (std::strncmp(name, "aten::", std::strlen("aten::")) != 0) {
      // Such as an autograd.Function, which makes its node before it runs any operator.
      if (const std::int64_t node = function.seqNr(); node >= 0) {
        set_lines_of_nodes(node, node + 1, current_lines(running_node()));
      }
      return nullptr;
    }
    running.node = running_node();
    running.frame = innermost_frame();
    running.lines.reset();
    running.outermost = &function;
    running.first_node = at::sequence_number::peek();
    running.site = 0;
  }
  ++running.depth;
  if (may_have_large_block(name) && chooses_results && !returns_its_argument(name)) needs_results(function) = true;
  return nullptr;
}

void after_operator(const at::RecordFunction& function, at::ObserverContext* /*context*/) {
  Operators& running = operators;
  if (running.depth == 0) return;
  if (running.large_count != 0) shape_blocks(running, function);
  if (&function == running.outermost) {
    if (const std::uint64_t end = at::sequence_number::peek(); end != running.first_node)
      set_lines_of_nodes(running.first_node, end, lines_of(running));
    running.depth = running.large_count = 0;
  } else if (running.depth > 1) {
    --running.depth;
  }
}

}  // namespace

void follow_operators() {
  chooses_results = can_choose_results();
  ask_all_for_results();
  operator_callback = at::addGlobalCallback(at::RecordFunctionCallback(before_operator, after_operator)
                                                .scopes({at::RecordScope::FUNCTION})
                                                .needsOutputs(!chooses_results));
}

void leave_operators() {
  if (operator_callback != 0) at::removeCallback(std::exchange(operator_callback, 0));
}

std::uint32_t site_of_new_block(const void* address, std::size_t bytes) {
  Operators& running = operators;
  if (running.depth == 0) {
    const RunningNode node = running_node();
    const Origin* origin = running_graph.now;
    return site_of(current_lines(node),
                   origin != nullptr && *origin->operator_name != 0 ? origin->operator_name : node.name);
  }
  if (bytes >= least_shaped_bytes) {
    running.large[running.large_count++ % running.large.size()] = {address, bytes, 0, running.depth};
  }
  if (running.site == 0) running.site = site_of(lines_of(running), running.outermost->name());
  return running.site;
}

void shape_block_of(const c10::TensorImpl& tensor) try {
  if (const void* address = large_block_of(tensor)) set_shape(address, tensor);
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a dtype without a name
}

}  // namespace layermem::libtorch
