// What holds for the life of the process and goes into each of its recordings: layers, windows, metrics,
// tags, facts, sites and sources.
#pragma once

#include "journal/metadata.hpp"
#include "model/sites.hpp"

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <map>
#include <set>
#include <vector>

namespace layermem::recorder {

/// Text that is too long is cut, and ends in a hash of the whole so that different names stay different.
std::string bounded(const char* text);

/// Each function passes the events of whatever is new to `append`.
class Registry {
 public:
  using Append = std::function<void(const journal::Event&)>;

  /// Also adds the layer's ancestors. Returns `outside` if there are too many layers.
  LayerId layer(const std::string& name, const std::string& type, const Append& append);
  void set_type(LayerId layer, const std::string& type, const Append& append);
  void tag(const std::string& key, const std::string& value, const Append& append);
  void source(const journal::SourceMetadata& source, const Append& append);
  void fact(const journal::FactMetadata& fact, const Append& append);
  /// Where there are too many, the result stands for all further ones.
  SiteId site(const Provenance& made, const Append& append);
  /// These return 0 if there are too many. So does `window` for layermem's own.
  WindowId window(const std::string& name, const Append& append);
  MetricId metric(MetricFigures metric, const Append& append);

  /// Empty if there is no such layer.
  [[nodiscard]] std::string_view name_of(LayerId layer) const;
  [[nodiscard]] bool has_source(SpaceId space, const std::string& name) const {
    return sources_.contains({space, name});
  }
  void replay(const Append& append) const;

 private:
  /// Returns whether it is new.
  bool notice(const char* text, const Append& append);

  std::vector<journal::LayerMetadata> layers_;  // from id 1
  absl::flat_hash_map<std::string, LayerId> ids_;
  std::map<std::string, std::string> tags_;
  std::map<std::pair<SpaceId, std::string>, journal::SourceMetadata> sources_;
  std::map<std::pair<journal::Fact, std::string>, journal::FactMetadata> facts_;
  std::map<std::string, WindowId> windows_;
  std::map<std::array<std::string, 3>, journal::MetricMetadata> metrics_;  // by name, layer and device
  SiteTable sites_;
  absl::flat_hash_map<std::uint64_t, SiteId> site_ids_;  // by a hash of the whole
  std::set<std::string_view> notices_;
};

}  // namespace layermem::recorder
