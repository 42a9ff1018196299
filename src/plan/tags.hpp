// The values of the tag that a plan varies. Functions throw Error.
#pragma once

#include "plan/runs.hpp"

namespace layermem::planning {

double value_in(const Run& run, const std::string& tag);
/// From what was typed after --set TAG=.
double value_to_set(const std::string& tag, const std::string& text);
std::string text_of(double value);

bool may_change_weights(const std::string& tag);
/// The assumption, for a tag that did.
std::string weights_grow_with(const std::string& tag);

}  // namespace layermem::planning
