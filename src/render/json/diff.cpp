// docs/reference/json.md describes it. Keys may be added, but never changed or removed.
#include "render/formats.hpp"
#include "render/json/json.hpp"

namespace layermem::render {
namespace {

template <class Value, class Convert = std::identity>
Json json_of_both(const analysis::BeforeAndAfter<Value>& both, Convert&& convert = {}) {
  return {{"before", convert(both.before)}, {"after", convert(both.after)}};
}

Json json_of_run(const RankFigures& rank) {
  return {{"program", rank.program},
          {"world_size", rank.world_size},
          {"steps", rank.steps},
          {"target", or_null(rank.target)},
          {"tags", rank.tags}};
}

Json json_of_peak(const analysis::Peak& peak) {
  return {{"bytes", peak.bytes}, {"rank", peak.rank}, {"at", or_null(peak.at, json_of_moment)}};
}

Json json_of_change(const analysis::LayerDiff& layer) {
  ByRole change;
  for (const Role role : roles) change[role] = layer.change(role);
  return {{"name", layer.name},
          {"type", layer.type},
          {"added", !layer.exists.before},
          {"removed", !layer.exists.after},
          {"change_bytes", layer.change()},
          {"change", json_of_roles(change)},
          {"at_peak", json_of_both(layer.at_peak, json_of_roles)},
          {"max_bytes", json_of_both(layer.max_bytes)}};
}

Json json_of_line(const analysis::LineDiff& line) {
  const auto both = [&](std::optional<Site> Provenance::* site) {
    return json_of_both(line.made,
                        [&](const auto& made) { return made ? or_null((*made).*site, json_of_site) : Json(); });
  };
  return {{"site", both(&Provenance::site)},
          {"own_site", both(&Provenance::own_site)},
          {"operators", line.operators},
          {"change_bytes", line.change()},
          {"bytes", json_of_both(line.bytes)}};
}

}  // namespace

std::string as_json(const analysis::Diff& diff) {
  Json spaces = Json::object();
  for (const analysis::SpaceDiff& space : diff.spaces) {
    spaces[space.name] = {{"peak", json_of_both(space.peak, json_of_peak)},
                          {"change_bytes", space.change()},
                          {"allowed_bytes", or_null(space.allowed)},
                          {"over_budget", space.is_over_budget()},
                          {"layers", list_of(space.layers, json_of_change)},
                          {"lines", space.lines ? list_of(*space.lines, json_of_line) : Json()}};
  }
  return dump({{"schema", 1},
               {"runs", json_of_both(diff.first_ranks, json_of_run)},
               {"warnings", diff.warnings},
               {"gaps", diff.gaps},
               {"notes", diff.notes},
               {"over_budget", diff.is_over_budget()},
               {"spaces", spaces}}) +
         "\n";
}

}  // namespace layermem::render
