// Chooses a setting of PyTorch's caching allocator, and puts it into words and code.
#pragma once

#include "analysis/prediction.hpp"

#include <functional>

namespace layermem::planning {

using Predict = std::function<analysis::Prediction(const WhatIfs&)>;

/// Settings with which `changes` fit, if they do not as they are. With `may_only_save`, also those that lower the need
/// by a twentieth. `without` is the prediction for `changes`.
std::optional<std::string> choose_settings(const analysis::Prediction& without, WhatIfs changes, bool may_only_save,
                                           const Predict& predict);

/// For a need that has been replayed with other settings.
Advice advice_on_allocator(const analysis::AllocatorReplay& replay, Bytes peak);

}  // namespace layermem::planning
