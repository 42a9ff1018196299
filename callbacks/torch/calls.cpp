// The calls that are open on each thread, and which of them made each autograd node.
#include "parts.hpp"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <vector>

namespace layermem::libtorch {
namespace {

constexpr std::size_t most_spans = 1U << 18U, most_threads = 256, deepest = 256;

/// The nodes from this sequence number to the next span's.
struct Span {
  std::uint64_t first;
  LayerId layer;
};

struct Timeline {
  std::deque<Span> spans;
  std::uint64_t last_use = 0;
};
using Timelines = std::unordered_map<std::uint64_t, Timeline>;
Timelines& timelines = *new Timelines;  // by thread, because each numbers its own nodes

struct Frame {
  enum Kind : std::uint8_t {
    entered,
    node,
    // The engine sums and reduces a node's results after it, so the call stays open until another layer's node begins.
    between_nodes,
    // A checkpointed function runs again inside a node, and only the grad mode shows it.
    checkpoint,
  };
  layermem_call call;
  LayerId layer;
  int task;
  Phase phase;
  Kind kind;
  bool had_grad_mode;
  RunningNode running;  // this frame's, or that of the one around it
};

// Without a destructor, because tensors are made and freed until a thread's very end.
struct Stack {
  std::array<Frame, deepest> frames;
  std::size_t depth;
  std::size_t nodes_too_deep;

  Frame* top() { return depth == 0 ? nullptr : &frames[depth - 1]; }
  bool top_is(Frame::Kind kind) { return depth != 0 && top()->kind == kind; }
};
thread_local Stack stack;

/// A graph task has a thread for each device, and ends on whichever finishes last. That one closes the others' calls.
struct TaskCall {
  layermem_call call;
  int task;
};
std::vector<TaskCall>& task_calls = *new std::vector<TaskCall>;

bool is_open(const Frame& frame, bool close = false) {
  if (frame.task == -1) return true;
  const Locked locked;
  if (!locked) return true;
  const auto found =
      std::find_if(task_calls.begin(), task_calls.end(), [&](const TaskCall& each) { return each.call == frame.call; });
  if (found == task_calls.end()) return false;
  if (close) task_calls.erase(found);
  return true;
}

void begin_span(LayerId layer) try {
  static std::uint64_t uses = 0;
  const std::uint64_t next = at::sequence_number::peek(), thread = at::RecordFunction::currentThreadId();
  const Locked locked;
  if (!locked) return;
  Timeline& timeline = timelines[thread];
  timeline.last_use = ++uses;
  std::deque<Span>& spans = timeline.spans;
  if (!spans.empty() && spans.back().first == next) spans.pop_back();
  if (spans.empty() || spans.back().layer != layer) spans.push_back({next, layer});
  if (spans.size() > most_spans) spans.pop_front();
  if (timelines.size() > most_threads) {
    timelines.erase(std::min_element(timelines.begin(), timelines.end(), [](const auto& a, const auto& b) {
      return a.second.last_use < b.second.last_use;
    }));
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the nodes go to the layer before
}

layermem_call push(LayerId layer, Phase phase, Frame::Kind kind, int task = -1) {
  if (stack.depth == deepest) return 0;
  begin_span(layer);
  if (phase != Phase::recompute) is_in_forward.store(phase == Phase::forward, std::memory_order_relaxed);
  const layermem_call call = layermem_enter(layer, static_cast<layermem_phase>(phase));
  const RunningNode around = stack.depth == 0 ? RunningNode{} : stack.top()->running;
  stack.frames[stack.depth++] = {call, layer, task, phase, kind, false, around};
  if (task != -1) {
    if (const Locked locked; locked) task_calls.push_back({call, task});
  }
  return call;
}

void pop_to(std::size_t depth) {
  stop_watching_for_cast();
  while (stack.depth > depth) {
    const Frame& frame = stack.frames[--stack.depth];
    if (is_open(frame, true)) layermem_exit(frame.call);
  }
  begin_span(stack.depth == 0 ? 0 : stack.top()->layer);
}

void drop_what_others_closed() {
  if (stack.top_is(Frame::between_nodes) && !is_open(*stack.top())) pop_to(stack.depth - 1);
}

/// Pops the innermost frame that matches, with those inside it.
template <class Matches>
void pop_through(Matches&& matches) {
  for (std::size_t depth = stack.depth; depth-- > 0;) {
    if (matches(stack.frames[depth])) return pop_to(depth);
  }
}

}  // namespace

layermem_call enter(LayerId layer, Phase phase) {
  if (!attached.load(std::memory_order_relaxed)) return 0;
  drop_what_others_closed();
  if (const Frame* top = stack.top()) {
    if (phase == Phase::forward && (top->phase == Phase::backward || top->phase == Phase::recompute)) {
      phase = Phase::recompute;
    }
    // A wrapper and the module in it are one layer.
    if (top->kind == Frame::entered && top->layer == layer && top->phase == phase) return 0;
  }
  return push(layer, phase, Frame::entered);
}

void exit(layermem_call call) {
  if (call != 0) pop_through([&](const Frame& frame) { return frame.call == call; });
}

void check_for_no_backward() {
  // An autograd.Function, such as a reentrant checkpoint, turns both modes off, and has a backward.
  const c10::AutogradState& state = c10::AutogradState::get_tls_state();
  if (state.get_inference_mode() || (!state.get_grad_mode() && state.get_fw_grad_mode())) layermem_no_backward();
}

std::size_t call_depth() {
  drop_what_others_closed();
  return stack.depth;
}

void exit_to(std::size_t depth) {
  if (stack.depth > depth) pop_to(depth);
}

LayerId current_layer() {
  drop_what_others_closed();
  return stack.depth == 0 ? 0 : stack.top()->layer;
}

std::optional<Phase> before_allocation() {
  drop_what_others_closed();
  if (stack.top_is(Frame::node) && !stack.top()->had_grad_mode && c10::GradMode::is_enabled()) {
    push(current_layer(), Phase::recompute, Frame::checkpoint);
  } else if (stack.top_is(Frame::checkpoint) && !c10::GradMode::is_enabled()) {
    pop_to(stack.depth - 1);
  }
  return stack.depth == 0 ? std::nullopt : std::optional(stack.top()->phase);
}

LayerId layer_of_node(std::uint64_t thread, std::uint64_t sequence_number) {
  const Locked locked;
  if (!locked) return 0;
  const auto timeline = timelines.find(thread);
  if (timeline == timelines.end()) return 0;
  const std::deque<Span>& spans = timeline->second.spans;
  const auto after = std::upper_bound(spans.begin(), spans.end(), sequence_number,
                                      [](std::uint64_t number, const Span& span) { return number < span.first; });
  return after == spans.begin() ? 0 : std::prev(after)->layer;
}

bool begin_node(LayerId layer, int task, const RunningNode& node) {
  if (stack.top_is(Frame::checkpoint)) pop_to(stack.depth - 1);
  const bool same_task = stack.top_is(Frame::between_nodes) && stack.top()->task == task;
  if (stack.top_is(Frame::between_nodes) && (!same_task || stack.top()->layer != layer)) pop_to(stack.depth - 1);
  if (!stack.top_is(Frame::between_nodes) && push(layer, Phase::backward, Frame::node, task) == 0) {
    ++stack.nodes_too_deep;
    return false;
  }
  stack.top()->kind = Frame::node;
  stack.top()->had_grad_mode = c10::GradMode::is_enabled();
  stack.top()->running = node;
  return !same_task && task != -1;
}

RunningNode running_node() {
  drop_what_others_closed();
  const Frame* top = stack.top();
  if (top == nullptr) return {};
  RunningNode node = top->running;
  if (node.lines == 0) return node;
  node.has_lines_inside |= top->kind == Frame::entered || top->kind == Frame::between_nodes ||
                           (!top->had_grad_mode && c10::GradMode::is_enabled());
  return node;
}

void end_node() {
  if (stack.nodes_too_deep != 0) {
    --stack.nodes_too_deep;
    return;
  }
  while (stack.depth != 0 && !stack.top_is(Frame::node)) pop_to(stack.depth - 1);
  if (stack.depth == 0) return;
  stack.top()->kind = Frame::between_nodes;
  stack.top()->running.name = nullptr;
  if (stack.top()->task == -1) pop_to(stack.depth - 1);  // it was called by hand
}

void end_task(int task) {
  pop_through([&](const Frame& frame) { return frame.task == task; });
  const Locked locked;
  if (!locked) return;
  const auto close = [&](const TaskCall& each) {
    if (each.task == task) layermem_exit_for_thread(each.call);
    return each.task == task;
  };
  task_calls.erase(std::remove_if(task_calls.begin(), task_calls.end(), close), task_calls.end());
}

void forget_nodes() {
  if (const Locked locked; locked) timelines.clear();
}

}  // namespace layermem::libtorch
