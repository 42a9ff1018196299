// What the files that write JSON share.
#pragma once

#include "render/formats.hpp"

#include <nlohmann/json.hpp>

#include <functional>
#include <span>

namespace layermem::render {

using Json = nlohmann::ordered_json;

inline Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

template <class Value, class Convert = std::identity>
Json or_null(const std::optional<Value>& value, Convert&& convert = {}) {
  return value ? Json(std::invoke(convert, *value)) : Json();
}

template <class Values, class Convert>
Json list_of(const Values& values, Convert&& convert) {
  Json list = Json::array();
  for (const auto& value : values) list.push_back(convert(value));
  return list;
}

/// In ASCII, so that no character of a name can act on a terminal.
inline std::string dump(const Json& json) { return json.dump(-1, ' ', true, Json::error_handler_t::replace); }

Json json_of_moment(const Moment& moment);
Json json_of_roles(const ByRole& bytes);
Json json_of_finding(const Finding& finding);

Json json_of_advice(const Advice& advice);
Json json_of_plan(const analysis::Prediction& plan);

// blocks.cpp
Json json_of_site(const Site& site);
/// The keys `operator`, `site` and `own_site`.
Json json_of_provenance(const Provenance& made);
/// The keys `blocks` and `sites`, each with the suffix.
Json json_of_blocks(const std::optional<BlockLists>& lists, const std::string& suffix = "");
Json json_of_activities(const std::vector<ActivityPeak>& peaks);

// windows.cpp

/// The keys `windows`, `metrics`, `energy` and `energy_unavailable` of a rank.
Json json_of_monitors(const RankFigures& rank);
Json json_of_windows(std::span<const analysis::WindowAcross> windows);
/// Null if nothing was read.
Json json_of_energy(std::span<const model::WindowEnergy> windows);

}  // namespace layermem::render
