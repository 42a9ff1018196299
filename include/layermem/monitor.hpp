// <layermem/monitor.h> with scopes. The figures are in Report::ranks().
#pragma once

#include <layermem/monitor.h>
#include <layermem/layermem.hpp>

namespace layermem {

/// From construction to destruction. `name` must last as long.
class Window : detail::Scope {
 public:
  explicit Window(const char* name) : name_(name) { layermem_begin_window(name); }
  ~Window() { layermem_end_window(name_); }

 private:
  const char* name_;
};

/// Like the next two, it is cheap to copy, and valid for the life of the process.
class Gauge {
 public:
  Gauge(const char* name, const char* unit, Layer layer = {}) : id_(layermem_gauge(name, unit, layer.id())) {}

  void set(double value) const { layermem_measure(id_, value); }
  void unavailable(const char* reason) const { layermem_unavailable(id_, reason); }

 private:
  std::uint32_t id_;
};

class Counter {
 public:
  Counter(const char* name, const char* unit, Layer layer = {}) : id_(layermem_counter(name, unit, layer.id())) {}

  void add(double amount) const { layermem_measure(id_, amount); }

 private:
  std::uint32_t id_;
};

/// Adds the time from construction to destruction to a timer, of whose unit a second has `scale`.
class Timing : detail::Scope {
 public:
  explicit Timing(std::uint32_t timer, double scale = 1) : timer_(timer), scale_(scale) {}
  ~Timing() { layermem_measure(timer_, (layermem_seconds() - start_) * scale_); }

 private:
  std::uint32_t timer_;
  double scale_, start_ = layermem_seconds();
};

class Timer {
 public:
  explicit Timer(const char* name, Layer layer = {}) : id_(layermem_timer(name, layer.id())) {}

  void add(double seconds) const { layermem_measure(id_, seconds); }
  [[nodiscard]] Timing time() const { return Timing(id_); }

 private:
  std::uint32_t id_;
};

}  // namespace layermem
