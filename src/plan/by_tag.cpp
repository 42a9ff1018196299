// --set and --vary: each rank is predicted from the same rank of the runs.
#include "plan/growth.hpp"
#include "plan/planner.hpp"
#include "plan/tags.hpp"
#include "plan/tensors.hpp"

#include <absl/strings/str_format.h>

#include <memory>

namespace layermem::planning {
namespace {

constexpr std::int64_t most_value = std::int64_t{1} << 40U, most_refusals = 16;

/// Sorts the runs by their values, and returns those.
std::vector<double> sort_by_value(Planner& planner, const std::string& tag) {
  std::vector<Run>& runs = planner.runs;
  std::vector<double> values;
  values.reserve(runs.size());
  for (const Run& run : runs) values.push_back(value_in(run, tag));
  std::ranges::sort(values);
  std::ranges::stable_sort(runs, {}, [&](const Run& run) { return value_in(run, tag); });
  for (std::size_t i = 1; i < runs.size(); ++i) {
    const Run &one = runs[i - 1], &other = runs[i];
    if (values[i - 1] == values[i]) {
      throw Error(absl::StrFormat("%s and %s have the same %s, %s; record runs that differ in it", one.name, other.name,
                                  tag, text_of(values[i])));
    }
    if (one.world_size != other.world_size) {
      throw Error(absl::StrFormat("%s and %s have different rank counts, %d and %d; only --grid predicts across those",
                                  one.name, other.name, one.world_size, other.world_size));
    }
  }
  require_same_tags(runs, [&](const std::string& key) { return key == tag || planner.ignores(key); });
  return values;
}

/// One rank of every run. The events are those of the run with the next higher value, or else the highest.
class RankAcross {
 public:
  RankAcross(Planner& planner, const std::vector<double>& values, int rank)
      : planner_(planner), values_(values), space_(planner.merged.options.space), by_base_(values.size()) {
    const std::string& tag = planner.prediction.tag;
    const Leeway leeway = may_change_weights(tag) ? Leeway::weights : Leeway::none;
    for (const Run& run : planner.runs) {
      ranks_.push_back(read_rank(run, rank));
      const auto& tags = ranks_.back().figures.tags;
      if (const auto own = tags.find(tag); own != tags.end() && own->second != run.tags.at(tag)) {
        const std::string warning = absl::StrFormat("%s: its ranks differ in %s, and all are taken to have %s.",
                                                    run.name, tag, run.tags.at(tag));
        add_once(planner.merged.notices, warning);
      }
      if (ranks_.size() > 1 && require_same_model(ranks_.front(), ranks_.back(), leeway)) {
        planner.prediction.assumptions = {weights_grow_with(tag)};
      }
    }
  }

  Need need_at(double value) {
    const Fitted& fitted = fitted_for(value);
    return planner_.need_of(fitted.model, fitted.growth.features(value));
  }

  void predict(Planner& planner, double value) {
    const Fitted& fitted = fitted_for(value);
    Forecast rank = planner.forecast(fitted.model, fitted.growth.features(value));
    rank.figures.tags[planner.prediction.tag] = text_of(value);
    resize_tensors(rank.figures, fitted.ranks, fitted.growth, value);
    planner.add(std::move(rank), fitted.model);
  }

 private:
  struct Fitted {
    std::vector<const Rank*> ranks;  // the base first
    Growth growth;
    Model model;
  };

  const Fitted& fitted_for(double value) {
    const std::size_t base = std::lower_bound(values_.begin(), values_.end() - 1, value) - values_.begin();
    if (by_base_[base] == nullptr) {
      std::vector<const Rank*> ranks(ranks_.size());
      std::ranges::transform(ranks_, ranks.begin(), [](const Rank& rank) { return &rank; });
      std::vector<double> values = values_;
      std::swap(ranks.front(), ranks[base]);
      std::swap(values.front(), values[base]);
      const Growth growth(values);
      by_base_[base] = std::make_unique<Fitted>(Fitted{ranks, growth, model_of(ranks, growth, space_)});
    }
    return *by_base_[base];
  }

  Planner& planner_;
  const std::vector<double>& values_;
  std::string space_;
  std::vector<Rank> ranks_;
  std::vector<std::unique_ptr<Fitted>> by_base_;
};

/// The largest whole value, up to `most`, that fits; 0 if none does. The need is taken not to fall as the value rises.
std::int64_t largest_fit(RankAcross& rank, const Prediction& prediction, std::int64_t most) {
  const auto fits = [&](std::int64_t value) { return prediction.fits(rank.need_at(static_cast<double>(value))); };
  if (most == 0 || (most != most_value && fits(most))) return most;
  std::int64_t low = 0, high = 1;
  while (high < most && fits(high)) low = std::exchange(high, std::min(2 * high, most));
  if (high == most_value) return most;
  while (high - low > 1) {
    const std::int64_t middle = std::midpoint(low, high);
    (fits(middle) ? low : high) = middle;
  }
  return low;
}

/// A caching allocator may refuse one value and serve a higher one. So this goes on from `value`, which fits, until
/// several in a row do not.
std::int64_t largest_served(RankAcross& rank, const Prediction& prediction, std::int64_t value, std::int64_t most) {
  const std::int64_t last = std::min(most, value + 64 * most_refusals);
  for (std::int64_t next = value + 1; next <= std::min(last, value + most_refusals); ++next) {
    Need need = rank.need_at(static_cast<double>(next));
    if (prediction.fits(need)) value = next;
    const bool has_allocator = std::exchange(need.allocator, std::nullopt).has_value();
    need.cached_bytes.reset();
    if (!has_allocator || !prediction.fits(need)) break;
  }
  return value;
}

void warn_of_smaller(Planner& planner, RankAcross& rank, std::int64_t value) {
  for (std::int64_t smaller = value - 1; smaller >= std::max<std::int64_t>(1, value - most_refusals); --smaller) {
    const Need need = rank.need_at(static_cast<double>(smaller));
    if (!need.allocator) return;
    if (!need.is_refused()) continue;
    const std::string warning = absl::StrFormat(
        "A smaller %s may not fit: the allocator's cache is too fragmented at %d.", planner.prediction.tag, smaller);
    add_once(planner.merged.notices, warning);
    return;
  }
}

}  // namespace

void plan_by_tag(Planner& planner, const std::string& tag, const std::optional<std::string>& value) {
  double wanted = value ? value_to_set(tag, *value) : 0;
  Prediction& prediction = planner.prediction;
  prediction.tag = tag;
  const std::vector<double> values = sort_by_value(planner, tag);
  std::ranges::transform(values, std::back_inserter(prediction.from), text_of);

  std::vector<int> ranks;
  for (const auto& [rank, file] : planner.runs.front().files.by_rank) ranks.push_back(rank);
  if (const std::optional<int> only = planner.merged.options.rank) ranks = {*only};
  const std::size_t work = ranks.size() * (value ? 1 : 2);
  std::size_t done = 0;
  if (!value) {
    if (!std::ranges::all_of(values, [](double each) { return each == std::floor(each); })) {
      throw Error("--vary finds a whole number, and the runs' values of " + tag + " are not whole; use --set");
    }
    std::int64_t largest = most_value;
    // What fits one rank's allocator need not fit that of a rank before it, so those are then asked again.
    for (std::size_t turn = 0, end = ranks.size(); turn < end; ++turn) {
      const int rank = ranks[turn % ranks.size()];
      if (turn < ranks.size()) planner.on_progress(done++, work);
      RankAcross across(planner, values, rank);
      const Need first = across.need_at(values.front());
      if (across.need_at(values.back()).peak_bytes < first.peak_bytes - first.peak_bytes / 100) {
        throw Error("the peak falls as " + tag + " rises, so no value is the largest that fits; use --set");
      }
      const std::int64_t own = largest_served(across, prediction, largest_fit(across, prediction, largest), largest);
      if (std::exchange(largest, own) != own && first.allocator) end = turn + ranks.size();
    }
    if (largest == most_value) throw Error("the peak does not grow with " + tag + ", so no value is the largest");
    wanted = static_cast<double>(std::max<std::int64_t>(largest, 1));
  }
  prediction.value = text_of(wanted);
  for (const int rank : ranks) {
    planner.on_progress(done++, work);
    RankAcross across(planner, values, rank);
    across.predict(planner, wanted);
    if (!value && prediction.fits() && rank == prediction.need.rank)
      warn_of_smaller(planner, across, std::llround(wanted));
  }
  if (values.size() == 2 && wanted > values.back()) {
    prediction.assumptions.push_back("Sizes grow along a line in " + tag + ". A third run would check that.");
  }
}

}  // namespace layermem::planning
