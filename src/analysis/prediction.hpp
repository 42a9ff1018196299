// What a predicted report says beside its figures. docs/reference/planning.md explains each.
#pragma once

#include <layermem/report.hpp>

namespace layermem {
void fields(Advice& v, auto&& f) {
  f(1, v.kind), f(2, v.title), f(3, v.layers), f(4, v.peak_bytes), f(5, v.saves_bytes), f(6, v.extra_time_share),
      f(7, v.cost), f(8, v.how);
}
}  // namespace layermem

namespace layermem::analysis {

/// Changes to a job, best first.
struct AdviceList {
  std::vector<Advice> entries{};
  Bytes before_bytes = 0;  // the peak without them; 0 if no step could be replayed
  int rank = 0;            // whose that is
  std::string space{};
};
void fields(AdviceList& v, auto&& f) { f(1, v.entries), f(2, v.before_bytes), f(3, v.rank), f(4, v.space); }

/// What the model of PyTorch's caching allocator did with a rank's steps.
struct AllocatorReplay {
  std::string settings{};
  Bytes reserved_peak_bytes = 0;
  std::optional<Bytes> room_bytes{};  // that it could reserve
  std::uint64_t retries = 0;
  std::optional<Bytes> failed_bytes{};  // the first request that it refused
  std::string failed_layer{};
  bool ran_out = false;  // the job did, and this is with the room that it had
  // Only with --allocator: how much more the run's own settings need, and whether those fail.
  Bytes saves_bytes = 0;
  std::optional<bool> fails_as_recorded{};
  bool is_recorded_setting = false;
  bool is_inconclusive = false;  // the job ran out, and a replay like this one does not with its own settings either
};
void fields(AllocatorReplay& v, auto&& f) {
  f(1, v.settings), f(2, v.reserved_peak_bytes), f(3, v.room_bytes), f(4, v.retries), f(5, v.failed_bytes),
      f(6, v.failed_layer), f(7, v.ran_out), f(8, v.saves_bytes), f(9, v.fails_as_recorded),
      f(10, v.is_recorded_setting), f(11, v.is_inconclusive);
}

/// What one rank needs of one space. What was not measured is left out of the sum.
struct Need {
  std::string space;
  int rank = 0;
  Bytes peak_bytes = 0;
  Bytes fixed_bytes = 0;  // the part of the peak that is the same for every value or grid
  std::optional<Bytes> cached_bytes{}, untracked_bytes{};
  Bytes rise_bytes = 0;      // of untracked memory, from the run with the least to that with the most
  Bytes extended_bytes = 0;  // the part of the untracked memory that is above every run's
  std::optional<AllocatorReplay> allocator{};

  [[nodiscard]] Bytes bytes() const { return peak_bytes + cached_bytes.value_or(0) + untracked_bytes.value_or(0); }
  [[nodiscard]] bool is_refused() const { return allocator && allocator->failed_bytes; }
  [[nodiscard]] bool ran_out() const { return allocator && allocator->ran_out; }
  [[nodiscard]] bool is_inconclusive() const { return allocator && allocator->is_inconclusive; }
};
void fields(Need& v, auto&& f) {
  f(1, v.space), f(2, v.rank), f(3, v.peak_bytes), f(4, v.fixed_bytes), f(5, v.cached_bytes), f(6, v.untracked_bytes),
      f(7, v.rise_bytes), f(8, v.extended_bytes), f(9, v.allocator);
}

/// The blocks of a layer whose sizes are less certain.
struct Doubt {
  std::string layer;
  Bytes at_peak_bytes = 0, max_bytes = 0;
  std::vector<std::string> reasons{};
};
void fields(Doubt& v, auto&& f) { f(1, v.layer), f(2, v.at_peak_bytes), f(3, v.max_bytes), f(4, v.reasons); }

struct GridNeed {
  std::string grid;
  int ranks = 0;
  Need need;
};
void fields(GridNeed& v, auto&& f) { f(1, v.grid), f(2, v.ranks), f(3, v.need); }

struct Prediction {
  std::string tag, value;            // the tag is `grid` for a grid, and empty for one run as it is
  std::vector<std::string> from;     // the runs' values
  bool is_searched = false;          // the value is the answer to --fit, and was not given
  std::optional<Bytes> limit_bytes;  // of --fit
  Bytes margin_bytes = 0;
  Need need;                  // the highest, or that of a rank that ran out of memory
  std::vector<Doubt> doubts;  // on that rank and space, the largest at the peak first
  std::vector<std::string> assumptions;
  std::vector<GridNeed> grids;         // all that were tried: the fewest ranks first, and then the least need
  std::optional<GridNeed> enough;      // the first of them that comes within 5% of the least need of any
  std::string set_tag{}, set_value{};  // of --set beside a grid
  AdviceList advice{};
  bool is_advised = false;     // the changes were chosen, and not given
  bool is_peak_only = false;   // which is then the whole need
  Bytes unreplayed_bytes = 0;  // a higher peak of the one run, in a step that cannot be replayed

  [[nodiscard]] bool fits(const Need& any) const {
    if (any.is_refused() || any.is_inconclusive()) return false;
    const Bytes unreplayed = std::max<Bytes>(0, unreplayed_bytes - any.peak_bytes);
    if (limit_bytes) return any.bytes() + unreplayed <= *limit_bytes - margin_bytes;
    if (!any.allocator || !any.allocator->ran_out || unreplayed == 0) return true;
    return any.allocator->reserved_peak_bytes + unreplayed <= any.allocator->room_bytes.value_or(0);
  }
  [[nodiscard]] bool fits() const { return fits(need); }
  [[nodiscard]] Bytes doubtful_bytes() const {
    Bytes sum = 0;
    for (const Doubt& doubt : doubts) sum += doubt.at_peak_bytes;
    return sum;
  }
};
void fields(Prediction& v, auto&& f) {
  f(1, v.tag), f(2, v.value), f(3, v.from), f(4, v.is_searched), f(5, v.limit_bytes), f(6, v.margin_bytes),
      f(7, v.need), f(8, v.doubts), f(9, v.assumptions), f(10, v.grids), f(11, v.enough), f(12, v.set_tag),
      f(13, v.set_value), f(14, v.advice), f(15, v.is_advised), f(16, v.is_peak_only), f(17, v.unreplayed_bytes);
}

}  // namespace layermem::analysis
