// All that the trainer needs to adopt layermem. No byte is reported here: the malloc source measures them.
#pragma once

#include "hooks.hpp"

#include <layermem/training.hpp>

namespace distconv {

class Profiler : public Hooks {
 public:
  [[nodiscard]] std::unique_ptr<Hooks> copy() const override { return std::make_unique<Profiler>(*this); }

  void on_setup_begin() override { callback_.on_setup_begin(); }
  void on_setup_begin(const Layer& l) override { callback_.on_setup_begin(l.name, l.type); }
  void on_setup_end(const Layer& l) override { callback_.on_setup_end(l.name); }
  void on_setup_end(const Layers& layers) override {
    for (const LayerPointer& l : layers) {
      if (const Weights& w = l->weights; w.outputs != 0) {
        callback_.describe_weights(l->name, {.values = {l->name.c_str(), w.values.data(), {w.outputs, w.inputs + 1}},
                                             .gradient = buffer(w.gradient),
                                             .optimizer_state = {buffer(w.first_moment), buffer(w.second_moment)}});
      }
      if (l->exchange) callback_.declare_buffer(l->name, buffer(l->exchange->buffer()), layermem::Role::communication);
    }
    callback_.on_setup_end();
  }

  void on_forward_prop_begin() override { callback_.on_forward_prop_begin(); }
  void on_forward_prop_begin(const Layer& l) override { callback_.on_forward_prop_begin(l.name); }
  void on_forward_prop_end(const Layer& l, const Tensor& output) override {
    if (l.input_with_halo) describe(l, "in", *l.input_with_halo);
    describe(l, "out", output);
    callback_.on_forward_prop_end(l.name);
  }
  void on_forward_prop_end() override { callback_.on_forward_prop_end(); }
  void on_backward_prop_begin() override { callback_.on_backward_prop_begin(); }
  void on_backward_prop_begin(const Layer& l) override { callback_.on_backward_prop_begin(l.name); }
  void on_backward_prop_end(const Layer& l) override { callback_.on_backward_prop_end(l.name); }
  void on_backward_prop_end() override { callback_.on_backward_prop_end(); }
  void on_optimize_begin() override { callback_.on_optimize_begin(); }
  void on_optimize_begin(const Layer& l) override { callback_.on_optimize_begin(l.name); }
  void on_optimize_end(const Layer& l) override { callback_.on_optimize_end(l.name); }
  void on_optimize_end() override { callback_.on_optimize_end(); }
  void on_batch_end() override { callback_.on_batch_end(); }

  void on_evaluate_forward_prop_begin() override { callback_.on_evaluate_forward_prop_begin(); }
  void on_evaluate_forward_prop_begin(const Layer& l) override { callback_.on_evaluate_forward_prop_begin(l.name); }
  void on_evaluate_forward_prop_end(const Layer& l) override { callback_.on_evaluate_forward_prop_end(l.name); }
  void on_evaluate_forward_prop_end() override { callback_.on_evaluate_forward_prop_end(); }
  void on_batch_evaluate_end() override { callback_.on_batch_evaluate_end(); }

  void on_epoch_begin() override { callback_.on_epoch_begin(); }
  void on_epoch_end() override { callback_.on_epoch_end(); }

 private:
  static layermem::training::Buffer buffer(const Buffer& b) { return {b.data(), b.bytes()}; }

  void describe(const Layer& l, const char* name, const Tensor& t) {
    const auto shape = [&](Extents e) { return layermem::Shape{t.layout.batch, t.layout.channels, e[0], e[1], e[2]}; };
    const Extents parts = t.layout.grid.parts, place = t.layout.grid.place_of(t.layout.grid.rank);
    callback_.describe_tensor(l.name, {.name = name,
                                       .address = t.values.data(),
                                       .global_shape = shape(t.layout.volume),
                                       .local_shape = shape(t.layout.local().extents()),
                                       .stored_shape = shape(t.stored.extents()),
                                       .border_copy = l.copies_at_border,
                                       .shard_counts = {1, 1, parts[0], parts[1], parts[2]},
                                       .shard_index = {0, 0, place[0], place[1], place[2]}});
  }

  layermem::training::Callback callback_;
};

}  // namespace distconv
