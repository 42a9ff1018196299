// The one entry to liblayermem_report.
#include "analysis/load.hpp"
#include "analysis/merged.hpp"
#include "api/report_library.hpp"
#include "ledger/ledger.hpp"
#include "plan/plan.hpp"
#include "render/formats.hpp"
#include "support/own_io.hpp"

namespace layermem::detail {
namespace {

using analysis::Merged, analysis::Summary;

/// With no lock, which a forked child could find held.
template <class Value>
const Value& made_once(std::atomic<Value*>& place, const auto& make) {
  if (place != nullptr) return *place;
  auto* const ours = new Value(make());
  if (Value* none = nullptr; !place.compare_exchange_strong(none, ours)) delete ours;
  return *place;
}

/// Release 0.1 has no role for KV caches, and counts them as activations.
RankFigures with_released_roles(RankFigures rank) {
  const auto move_bytes = [](ByRole& bytes) { bytes[Role::activation] += std::exchange(bytes[Role::kv_cache], 0); };
  const auto rename = [](Role& role) { role = role == Role::kv_cache ? Role::activation : role; };
  for (SpaceFigures& space : rank.spaces) {
    for (LayerFigures& layer : space.layers) {
      for (ByRole* bytes : {&layer.at_peak, &layer.max, &layer.live, &layer.subtree_max}) move_bytes(*bytes);
      for (TensorFigures& tensor : layer.tensors) rename(tensor.role);
    }
  }
  for (Failure& failure : rank.failures) {
    move_bytes(failure.held_by_others);
    for (Holding& holder : failure.holders) move_bytes(holder.bytes);
    for (Pin& pin : failure.pins) rename(pin.role);
  }
  return rank;
}

class MergedReport final : public ReportBody {
 public:
  explicit MergedReport(Merged merged) : merged_(std::move(merged)) {}
  ~MergedReport() override {
    delete whole_ranks_;
    delete released_ranks_;
  }

  std::unique_ptr<ReportBody> copy() const override { return std::make_unique<MergedReport>(merged_); }

  void merge(ReportBody& other) override {
    Merged& theirs = static_cast<MergedReport&>(other).merged_;
    if (merged_.prediction || theirs.prediction) throw Error("a predicted report cannot be merged");
    analysis::merge(merged_, std::move(theirs));
    analysis::sum_global_shapes(merged_);
    if (whole_ranks_ != nullptr) *whole_ranks_ = decoded_ranks();  // the caller may have a reference to them
    if (released_ranks_ != nullptr) *released_ranks_ = ranks_as_released();
  }

  const std::vector<RankFigures>& ranks() const override {
    if (whole_ranks_ == nullptr && merged_.options.brief) return merged_.ranks;
    return made_once(whole_ranks_, [&] { return decoded_ranks(); });
  }
  const std::vector<released::RankFigures>& released_ranks() const override {
    return made_once(released_ranks_, [&] { return ranks_as_released(); });
  }

  std::string serialize() const override { return analysis::serialize(merged_); }
  std::vector<Finding> findings() const override { return Summary(merged_).findings; }
  std::vector<Advice> advice() const override { return planning::advice_in(merged_).entries; }
  bool fits() const override { return !merged_.prediction || merged_.prediction->fits(); }
  std::vector<std::string> warnings() const override { return Summary(merged_).warnings; }
  std::string render(std::string_view format) const override { return render::render(merged_, format); }

  Diff diff(const ReportBody& after, const std::optional<std::string>& fail_above) const override {
    const auto budget = fail_above ? std::optional(analysis::Budget::parse(*fail_above, "fail_above")) : std::nullopt;
    const analysis::Diff found = analysis::diff(merged_, static_cast<const MergedReport&>(after).merged_, budget);
    Diff result{!found.is_over_budget() && (!budget || found.gaps.empty()),
                {},
                found.gaps,
                render::render(found, "text"),
                render::render(found, "markdown"),
                render::render(found, "json")};
    std::ranges::copy(found.warnings, std::back_inserter(result.warnings));
    for (const analysis::SpaceDiff& space : found.spaces) {
      result.peaks.push_back({space.name, space.peak.before.bytes, space.peak.after.bytes, space.allowed});
    }
    return result;
  }

 private:
  std::vector<RankFigures> decoded_ranks() const {
    std::vector<RankFigures> ranks;
    for_each_rank(merged_, [&](analysis::WholeRank& rank) { ranks.push_back(std::move(rank.figures)); });
    if (merged_.options.brief) ranks = merged_.ranks;
    return ranks;
  }

  std::vector<released::RankFigures> ranks_as_released() const {
    std::vector<released::RankFigures> ranks;
    for (RankFigures& rank : decoded_ranks())
      ranks.push_back(wire::decode<released::RankFigures>(wire::encode(with_released_roles(std::move(rank)))));
    return ranks;
  }

  Merged merged_;
  mutable std::atomic<std::vector<RankFigures>*> whole_ranks_ = nullptr;  // decoded only if they are asked for
  mutable std::atomic<std::vector<released::RankFigures>*> released_ranks_ = nullptr;
};

ReportLibrary::Body body_of(Merged merged) { return std::make_unique<MergedReport>(std::move(merged)); }

ReportLibrary::Body of_rank(int rank, std::string_view saved_state, const ReportOptions& options) {
  if (saved_state.empty()) return body_of(analysis::merged_without(rank, options));
  auto state = wire::decode<ledger::SavedState>(saved_state);
  return body_of(analysis::merged_from(std::move(state.figures), options, std::move(state.steps)));
}

ReportOptions options_for(std::string_view name) {
  const render::Format& format = render::format_named(name);
  return {.brief = format.brief, .pictures = format.pictures};
}

}  // namespace

extern "C" LAYERMEM_API const ReportLibrary layermem_report_library{
    .build = LAYERMEM_BUILD,
    .bytes_read = &own_bytes_read,
    .bytes_written = &own_bytes_written,
    .load = [](const auto& path, const auto& options) { return body_of(analysis::load(path, options)); },
    .of_rank = of_rank,
    .plan = [](const auto& runs, const auto& question, const auto& options,
               const auto& what_ifs) { return body_of(planning::plan(runs, question, what_ifs, options)); },
    .advise = [](const auto& runs, const auto& question,
                 const auto& options) { return body_of(planning::advise(runs, question, options)); },
    .deserialize = [](std::string_view bytes) { return body_of(analysis::deserialize(bytes)); },
    .options_for = options_for};

}  // namespace layermem::detail
