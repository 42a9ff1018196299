// A callback with the hooks of LBANN's memory profiler.
// docs/how-to/training-callback.md shows how a framework adopts it.
#pragma once

#include <layermem/monitor.h>
#include <layermem/layermem.hpp>

#include <array>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace layermem::training {

struct Buffer {
  const void* address = nullptr;
  std::size_t bytes = 0;
};

/// One weights object. The buffers that do not exist yet may be left empty.
struct Weights {
  Tensor values;          ///< Layers share weights if name and address are the same. The role is ignored.
  std::size_t bytes = 0;  ///< Allocated for the values, with any padding. 0: what their shape gives.
  Buffer gradient{};
  std::array<Buffer, 4> optimizer_state{};
};

/// Records from construction to destruction, and shares that recording with other callbacks. It is for the one thread
/// that drives the model, and its own memory is not counted as the job's. Layers and weights are known by name.
class Callback {
 public:
  /// `directory` is as for layermem_start.
  explicit Callback(const char* directory = nullptr) : recording_(directory) {}
  ~Callback() {
    const Pause pause;
    layers_.clear();
    owners_.clear();
  }
  Callback(const Callback&) = delete;
  Callback& operator=(const Callback&) = delete;

  void on_setup_begin() { mark_once("setup_begin"); }
  void on_setup_end() { mark_once("setup_end"); }
  void on_setup_begin(std::string_view layer, std::string_view type) {
    enter(layer_named(layer, type), LAYERMEM_SETUP);
  }
  void on_setup_end(std::string_view layer) { exit(layer); }

  void on_forward_prop_begin() {
    // Closes whatever a pass that threw has left open.
    for (auto& [name, known] : layers_) exit_if_open(known);
    mark_once("forward_begin");
  }
  void on_forward_prop_end() { mark_once("forward_end"); }
  void on_forward_prop_begin(std::string_view layer) { enter(layer_named(layer), LAYERMEM_FORWARD); }
  void on_forward_prop_end(std::string_view layer) { exit(layer); }

  void on_backward_prop_begin() { mark_once("backward_begin"); }
  void on_backward_prop_end() { mark_once("backward_end"); }
  void on_backward_prop_begin(std::string_view layer) { enter(layer_named(layer), LAYERMEM_BACKWARD); }
  void on_backward_prop_end(std::string_view layer) { exit(layer); }

  /// What the optimizer allocates goes to the layer of the weights that it is updating, or else to `(optimizer)`.
  void on_optimize_begin() {
    mark_once("optimizer_begin");
    enter(layer_named(optimizer), LAYERMEM_OPTIMIZER);
  }
  void on_optimize_end() {
    exit(optimizer);
    mark_once("optimizer_end");
  }
  void on_optimize_begin(std::string_view weights) { enter(layer_named(owner_of(weights)), LAYERMEM_OPTIMIZER); }
  void on_optimize_end(std::string_view weights) { exit(owner_of(weights)); }

  void on_batch_end() {
    mark_once("step_end");
    first_step_ = false;
    end_step();
  }
  /// With this, each epoch is a window.
  void on_epoch_begin() {
    layermem_begin_window("epoch");
    in_epoch_ = true;
  }
  void on_epoch_end() {
    mark("epoch_end");
    if (std::exchange(in_epoch_, false)) layermem_end_window("epoch");
  }

  /// Declares and describes a layer's weights. Shared ones stay with the first layer that names them, and those with
  /// an empty `layer` are listed as `(detached)`. Call it again when a buffer is made or moved.
  void describe_weights(std::string_view layer, Weights weights) {
    if (layer.empty()) layer = detached;
    const Layer owner = layer_named(claim(weights.values, layer)).layer;
    const auto hold = [&](Buffer buffer, Role role) {
      if (buffer.address != nullptr) declare(buffer.address, buffer.bytes, owner, role, weights.values.space);
    };
    hold({weights.values.address, weights.bytes != 0 ? weights.bytes : bytes_of(weights.values)}, Role::weight);
    hold(weights.gradient, Role::gradient);
    for (const Buffer state : weights.optimizer_state) hold(state, Role::optimizer_state);
    weights.values.role = Role::weight;
    describe(layer_named(layer).layer, weights.values);
  }

  /// Describes an activation, an error signal, a shard of one, or a border copy. It moves no owner.
  void describe_tensor(std::string_view layer, const Tensor& tensor) { describe(layer_named(layer).layer, tensor); }

  /// Declares a buffer of the layer's, such as a halo exchange's with Role::communication.
  void declare_buffer(std::string_view layer, Buffer buffer, Role role, Space space = host) {
    declare(buffer.address, buffer.bytes, layer_named(layer).layer, role, space);
  }

 private:
  static constexpr std::string_view optimizer = "(optimizer)", detached = "(detached)", shared_name = "(weights)";

  struct Known {
    Layer layer;
    layermem_call call = 0;  // the one that is open
  };

  Known& layer_named(std::string_view name, std::string_view type = {}) {
    if (const auto known = layers_.find(name); known != layers_.end() && type.empty()) return known->second;
    const Pause pause;
    Known& known = layers_[std::string(name)];
    known.layer = Layer(std::string(name), std::string(type));
    return known;
  }

  /// Returns the first layer that named these weights. They are detached until one does.
  std::string_view claim(const Tensor& values, std::string_view layer) {
    const Pause pause;
    std::string& owner = owners_[values.name == nullptr ? "" : values.name][values.address];
    if (owner.empty() || owner == detached) owner = layer;
    return owner;
  }

  /// A name that several layers use for weights of their own says nothing, and gets a row of its own.
  std::string_view owner_of(std::string_view weights) const {
    const auto known = owners_.find(weights);
    if (known == owners_.end()) return detached;
    const std::string& first = known->second.begin()->second;
    for (const auto& [address, owner] : known->second) {
      if (owner != first) return shared_name;
    }
    return first;
  }

  static void exit_if_open(Known& known) {
    if (known.call != 0) layermem_exit(std::exchange(known.call, 0));
  }
  static void enter(Known& known, layermem_phase phase) {
    exit_if_open(known);
    known.call = layermem_enter(known.layer.id(), phase);
  }
  void exit(std::string_view layer) { layermem_exit(std::exchange(layer_named(layer).call, 0)); }

  void mark_once(const char* name) const {
    if (first_step_) mark(name);
  }

  Recording recording_;
  std::map<std::string, Known, std::less<>> layers_;
  std::map<std::string, std::map<const void*, std::string>, std::less<>> owners_;  // of weights, by name and address
  bool first_step_ = true, in_epoch_ = false;
};

}  // namespace layermem::training
