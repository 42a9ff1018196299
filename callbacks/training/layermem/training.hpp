// A callback with the hooks of LBANN's memory profiler.
// docs/how-to/training-callback.md shows how a framework adopts it.
#pragma once

#include <layermem/monitor.h>
#include <layermem/layermem.hpp>

#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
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

/// Records from construction to destruction, and shares that recording with its copies and with other callbacks. Each
/// is for the one thread that drives its model. Its own memory is not counted as the job's. Layers and weights are
/// known by name.
class Callback {
 public:
  /// `directory` is as for layermem_start.
  explicit Callback(const char* directory = nullptr) {
    const std::uint64_t recording = layermem_hold(directory);
    const Pause pause;
    shared_ = std::make_shared<Shared>(recording);
  }
  /// For a copy of the model. It knows which layer has which weights, and has no call or epoch open.
  Callback(const Callback& other) : shared_(other.shared_) { take_owners_from(other); }
  Callback& operator=(const Callback& other) {
    if (this == &other) return *this;
    take_owners_from(other);
    const Pause pause;
    shared_ = other.shared_;
    return *this;
  }
  ~Callback() {
    const Pause pause;
    layers_.clear();
    owners_.clear();
    shared_.reset();
  }

  void on_setup_begin() { mark_once("setup_begin"); }
  void on_setup_end() { mark_once("setup_end"); }
  void on_setup_begin(std::string_view layer, std::string_view type) {
    enter(layer_named(layer, type), LAYERMEM_SETUP);
  }
  void on_setup_end(std::string_view layer) { exit(layer); }

  void on_forward_prop_begin() {
    exit_all();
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
    shared_->first_step = false;
    end_step();
  }

  /// Validation and testing. Their batches are not steps.
  void on_evaluate_forward_prop_begin() { exit_all(); }
  void on_evaluate_forward_prop_end() { exit_all(); }
  void on_evaluate_forward_prop_begin(std::string_view layer) {
    on_forward_prop_begin(layer);
    layermem_no_backward();
  }
  void on_evaluate_forward_prop_end(std::string_view layer) { exit(layer); }
  void on_batch_evaluate_end() { exit_all(); }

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
  /// an empty `layer` are listed as `(detached)`. Call it once they exist, in any hook, and again when a buffer is
  /// made or moved.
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

  /// The same for one that was made outside the layer's hooks, which becomes the layer's, in the tensor's role.
  void declare_tensor(std::string_view layer, const Tensor& tensor) {
    declare_buffer(layer, {tensor.address, bytes_of(tensor)}, tensor.role, tensor.space);
    describe_tensor(layer, tensor);
  }

  /// Declares a buffer of the layer's, such as a halo exchange's with Role::communication.
  void declare_buffer(std::string_view layer, Buffer buffer, Role role, Space space = host) {
    declare(buffer.address, buffer.bytes, layer_named(layer).layer, role, space);
  }

 private:
  static constexpr std::string_view optimizer = "(optimizer)", detached = "(detached)", shared_name = "(weights)";

  struct Shared : detail::Scope {
    explicit Shared(std::uint64_t held) : recording(held) {}
    ~Shared() { layermem_release(recording); }

    std::uint64_t recording;
    std::atomic<bool> first_step = true;
  };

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

  /// Without their addresses, since the copy has weights of its own.
  void take_owners_from(const Callback& other) {
    const Pause pause;
    owners_.clear();
    for (const auto& [name, by_address] : other.owners_) {
      if (const std::string_view owner = other.owner_of(name); owner != detached) owners_[name][this] = owner;
    }
  }

  /// Closes whatever a pass that threw has left open.
  void exit_all() {
    for (auto& [name, known] : layers_) exit_if_open(known);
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
    if (shared_->first_step) mark(name);
  }

  std::shared_ptr<Shared> shared_;
  std::map<std::string, Known, std::less<>> layers_;
  std::map<std::string, std::map<const void*, std::string>, std::less<>> owners_;  // of weights, by name and address
  bool in_epoch_ = false;
};

}  // namespace layermem::training
