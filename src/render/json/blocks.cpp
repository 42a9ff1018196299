// Lists of blocks, their sites, and activities.
#include "render/json/json.hpp"

namespace layermem::render {
namespace {

Json json_of_entry(const BlockFigures& blocks) {
  const bool has_shape = !blocks.dtype.empty();
  Json json = {{"layer", or_null(blocks.layer)},
               {"role", or_null(blocks.role, [](Role role) { return name_of(role); })},
               {"bytes", blocks.bytes},
               {"count", blocks.count},
               {"first_step", blocks.first_step == 0 ? Json() : Json(blocks.first_step)},
               {"shape", has_shape ? Json(blocks.shape) : Json()},
               {"dtype", or_null(blocks.dtype)}};
  json.update(json_of_provenance(blocks.made));
  return json;
}

}  // namespace

Json json_of_site(const Site& site) {
  return {{"file", or_null(site.file)},
          {"line", site.line == 0 ? Json() : Json(site.line)},
          {"function", or_null(site.function)}};
}

Json json_of_provenance(const Provenance& made) {
  return {{"operator", or_null(made.operator_name)},
          {"site", or_null(made.site, json_of_site)},
          {"own_site", or_null(made.own_site, json_of_site)}};
}

Json json_of_blocks(const std::optional<BlockLists>& lists, const std::string& suffix) {
  return {{"blocks" + suffix, lists ? list_of(lists->blocks, json_of_entry) : Json()},
          {"sites" + suffix, lists ? list_of(lists->sites, json_of_entry) : Json()}};
}

Json json_of_activities(const std::vector<ActivityPeak>& peaks) {
  Json json = Json::object();
  for (const auto& [bytes, at, may_have_graph] : peaks) {
    json[name_of(at.activity.value_or(Activity{}))] = {{"peak_bytes", bytes}, {"peak_at", json_of_moment(at)}};
  }
  return json;
}

}  // namespace layermem::render
