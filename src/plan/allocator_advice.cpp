#include "plan/allocator_advice.hpp"

#include "plan/advisor.hpp"
#include "plan/allocator_settings.hpp"

#include <absl/strings/str_join.h>
#include <absl/strings/substitute.h>

namespace layermem::planning {
namespace {

/// PyTorch reads this variable before PYTORCH_ALLOC_CONF.
constexpr const char* settings_code = R"py(import os

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "$0"  # before PyTorch is imported
)py";

}  // namespace

std::optional<std::string> choose_settings(const analysis::Prediction& without, WhatIfs changes, bool may_only_save,
                                           const Predict& predict) {
  const std::optional<analysis::AllocatorReplay>& replay = without.need.allocator;
  if (!replay || without.is_peak_only || (replay->ran_out && without.unreplayed_bytes != 0) ||
      (without.fits() && !may_only_save))
    return std::nullopt;
  const AllocatorSettings own = recorded_settings(replay->settings);
  for (const char* rule : {"expandable_segments:True", "max_split_size_mb:512", "max_split_size_mb:128",
                           "max_split_size_mb:32", "expandable_segments:False"}) {
    if (typed_settings(rule).rules == own.rules) continue;
    std::vector<std::string> settings = own.others;
    settings.emplace_back(rule);
    changes.allocator = absl::StrJoin(settings, ",");
    const analysis::Prediction with = predict(changes);
    const Bytes need = without.need.bytes();
    if (without.fits() ? with.fits() && with.need.bytes() <= need - need / 20 : with.fits()) return changes.allocator;
  }
  return std::nullopt;
}

Advice advice_on_allocator(const analysis::AllocatorReplay& replay, Bytes peak) {
  const AllocatorSettings::Rules rules = typed_settings(replay.settings).rules;
  const bool is_default = replay.settings == "default";
  return {.kind = allocator_kind,
          .title = is_default ? "Use the allocator's default settings" : "Set " + replay.settings,
          .peak_bytes = peak,
          .saves_bytes = replay.saves_bytes,
          .cost = rules.max_split != INT64_MAX ? "more calls of cudaMalloc"
                  : rules.is_expandable        ? "slower growth of the cache"
                                               : "nothing",
          .how = absl::Substitute(settings_code, is_default ? "" : replay.settings)};
}

}  // namespace layermem::planning
