// The changes of one step so far, in bounded room. Where they are too many, these stay whole: the first, those of
// the fullest micro-batch, and the latest. The stretches between them are thinned.
//
// The fullest is chosen without the update. That may have the peak in a small run and not in a larger one, and a plan
// needs the same micro-batches of both.
#pragma once

#include "ledger/changes.hpp"
#include "ledger/kept_step.hpp"
#include "ledger/thinning.hpp"

namespace layermem::ledger {

/// A forward with its backward, or a part of a long one.
struct Stretch {
  std::string packed{};  // empty until it is stored
  Thinness thinness{};
  bool begins_pass = false;
  std::uint64_t whole_count = 0;  // of its changes, before any thinning
  Bytes high = 0;                 // of the log's level, outside updates
};
void fields(Stretch& v, auto&& f) {
  f(1, v.packed), f(2, v.thinness), f(3, v.begins_pass), f(4, v.whole_count), f(5, v.high);
}

struct StoredStepLog {
  std::string start;  // packed
  std::vector<Stretch> stretches{};
  Bytes level = 0;            // the rise since the step's start: on the devices if it has used any, else on the host
  bool has_backward = false;  // in the last stretch
  bool has_device = false, is_updating = false;
};
void fields(StoredStepLog& v, auto&& f) {
  f(1, v.start), f(2, v.stretches), f(3, v.level), f(4, v.has_backward), f(5, v.has_device), f(6, v.is_updating);
}

class StepLog {
 public:
  /// Throws Error if `stored` makes no sense. `most` is in changes.
  StepLog(StoredStepLog stored, std::size_t most);
  const StoredStepLog& store();

  /// `is_last` unless more of the step will follow.
  void add(const Changes& batch, bool is_last);
  /// In changes.
  [[nodiscard]] std::size_t size() const;
  /// Sets the start, the changes and the sites.
  void move_to(KeptStep& step, const SiteTable& sites) &&;

 private:
  void add_whole(std::span<const Change> changes);
  bool add_outline(const Changes& batch, std::size_t count);
  void follow_devices();
  void begin_stretch(bool begins_pass);
  void make_room(std::size_t most);
  [[nodiscard]] std::size_t next_to_thin() const;
  void thin_at(std::size_t place, Thinness thinness);
  bool join_thinned();

  StoredStepLog log_;
  std::vector<std::vector<Change>> changes_;  // of each stretch
  std::size_t most_;
};

}  // namespace layermem::ledger
