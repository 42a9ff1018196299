#include "recorder/registry.hpp"

#include "model/layer_names.hpp"
#include "model/statistics.hpp"
#include "profile/format.hpp"
#include "recorder/code_sites.hpp"
#include "support/text.hpp"

#include <absl/strings/str_format.h>

namespace layermem::recorder {
namespace {

constexpr std::size_t most_layers = 1'000'000, most_text_bytes = 1024, hash_bytes = 17;
constexpr const char* too_many_layers = "there are more than 1,000,000 layers; further ones are counted as (outside)";
constexpr const char* too_long_a_name = "a layer's name has more than 1,024 bytes; it is cut, and ends in a hash";
constexpr const char* too_many_windows = "there are more than 254 names of windows; further ones are left out";
constexpr const char* too_many_metrics = "there are more than 4,096 metrics; further ones are left out";
constexpr const char* own_window = "the windows 'step' and 'run' are layermem's own; give yours another name";

}  // namespace

std::string bounded(const char* text) {
  const std::string_view whole = text == nullptr ? "" : text;
  if (whole.size() <= most_text_bytes) return std::string(whole);
  return std::string(whole.substr(0, most_text_bytes - hash_bytes)) + absl::StrFormat("~%016x", profile::hash(whole));
}

LayerId Registry::layer(const std::string& name, const std::string& type, const Append& append) {
  if (name == outside_layer) return {};
  if (const auto known = ids_.find(name); known != ids_.end()) {
    if (layers_[known->second - 1].type.empty()) set_type(known->second, type, append);
    return known->second;
  }

  const std::string parent_name(parent_of(name));
  const LayerId parent = parent_name.empty() ? outside : layer(parent_name, "", append);
  if (layers_.size() == most_layers) {
    if (notice(too_many_layers, append)) warn(too_many_layers);
    return {};
  }
  if (name.size() == most_text_bytes && name[most_text_bytes - hash_bytes] == '~') notice(too_long_a_name, append);
  const auto id = static_cast<LayerId>(layers_.size() + 1);
  layers_.push_back({id, parent, name, type});
  write_metadata(layers_.back(), append);
  ids_[name] = id;
  return id;
}

bool Registry::notice(const char* text, const Append& append) {
  const bool is_new = notices_.insert(text).second;
  if (is_new) write_metadata(journal::NoticeMetadata{text}, append);
  return is_new;
}

void Registry::set_type(LayerId layer, const std::string& type, const Append& append) {
  if (layer == outside || layer > layers_.size() || layers_[layer - 1].type == type) return;
  layers_[layer - 1].type = type;
  write_metadata(layers_[layer - 1], append);
}

void Registry::tag(const std::string& key, const std::string& value, const Append& append) {
  tags_[key] = value;
  write_metadata(journal::TagMetadata{key, value}, append);
}

void Registry::source(const journal::SourceMetadata& source, const Append& append) {
  sources_[{source.space, source.name}] = source;
  write_metadata(source, append);
}

void Registry::fact(const journal::FactMetadata& fact, const Append& append) {
  write_metadata(facts_[{fact.fact, fact.key}] = fact, append);
}

SiteId Registry::site(const Provenance& made, const Append& append) {
  const std::uint64_t key = profile::hash(wire::encode(made));
  if (const auto known = site_ids_.find(key); known != site_ids_.end()) return known->second;
  const SiteId id = new_site_id();
  const bool is_over = id > most_sites;
  if (is_over && !notice(too_many_sites, append)) return id;
  const journal::SiteMetadata added{id, is_over ? Provenance{Site{other_sites}} : made};
  sites_.set(added.id, sites_.numbered(added.made));
  write_metadata(added, append);
  return site_ids_[key] = added.id;
}

WindowId Registry::window(const std::string& name, const Append& append) {
  if (const auto known = windows_.find(name); known != windows_.end()) return known->second;
  const auto id = static_cast<WindowId>(windows_.size() + own_windows.size());
  const bool is_own = std::ranges::count(own_windows, name) != 0;
  if (is_own || id == most_windows) {
    if (const char* text = is_own ? own_window : too_many_windows; notice(text, append)) warn(text);
    return {};
  }
  write_metadata(journal::WindowMetadata{id, name}, append);
  return windows_[name] = id;
}

MetricId Registry::metric(MetricFigures metric, const Append& append) {
  const std::array key{metric.name, metric.layer, metric.device_id.empty() ? metric.device : metric.device_id};
  auto known = metrics_.find(key);
  if (known == metrics_.end()) {
    if (metrics_.size() == most_metrics) {
      if (notice(too_many_metrics, append)) warn(too_many_metrics);
      return {};
    }
    known =
        metrics_.emplace(key, journal::MetricMetadata{static_cast<MetricId>(metrics_.size() + 1), std::move(metric)})
            .first;
  } else {
    MetricFigures& first = known->second.metric;
    if (first.device == metric.device && first.method == metric.method) return known->second.id;
    std::tie(first.device, first.method) = std::tie(metric.device, metric.method);
  }
  write_metadata(known->second, append);
  return known->second.id;
}

std::string_view Registry::name_of(LayerId layer) const {
  if (layer == outside) return outside_layer;
  return layer <= layers_.size() ? std::string_view(layers_[layer - 1].name) : std::string_view();
}

void Registry::replay(const Append& append) const {
  for (const journal::LayerMetadata& layer : layers_) write_metadata(layer, append);
  for (const auto& [key, value] : tags_) write_metadata(journal::TagMetadata{key, value}, append);
  for (const auto& [name, source] : sources_) write_metadata(source, append);
  for (const auto& [key, fact] : facts_) write_metadata(fact, append);
  for (const auto& [name, id] : windows_) write_metadata(journal::WindowMetadata{id, name}, append);
  for (const auto& [key, metric] : metrics_) write_metadata(metric, append);
  for (SiteId id{1}; id <= sites_.size(); ++id) write_metadata(journal::SiteMetadata{id, sites_.at(id)}, append);
  for (const std::string_view text : notices_) write_metadata(journal::NoticeMetadata{std::string(text)}, append);
}

}  // namespace layermem::recorder
