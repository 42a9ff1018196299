// What holds for the life of the process and goes into each of its recordings: layers, windows, metrics,
// tags, facts and sources.
#pragma once

#include "journal/metadata.hpp"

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

  /// Also adds the layer's ancestors. Returns 0, which is `(outside)`, if there are too many layers.
  std::uint32_t layer(const std::string& name, const std::string& type, const Append& append);
  void set_type(std::uint32_t layer, const std::string& type, const Append& append);
  void tag(const std::string& key, const std::string& value, const Append& append);
  void source(const journal::SourceMetadata& source, const Append& append);
  void fact(const journal::FactMetadata& fact, const Append& append);
  /// These return 0 if there are too many. So does `window` for layermem's own.
  std::uint32_t window(const std::string& name, const Append& append);
  std::uint32_t metric(MetricFigures metric, const Append& append);

  /// Empty if there is no such layer.
  [[nodiscard]] std::string_view name_of(std::uint32_t layer) const;
  void replay(const Append& append) const;

 private:
  /// Returns whether it is new.
  bool notice(const char* text, const Append& append);

  std::vector<journal::LayerMetadata> layers_;  // from id 1
  absl::flat_hash_map<std::string, std::uint32_t> ids_;
  std::map<std::string, std::string> tags_;
  std::map<std::pair<std::uint8_t, std::string>, journal::SourceMetadata> sources_;
  std::map<std::pair<journal::Fact, std::string>, journal::FactMetadata> facts_;
  std::map<std::string, std::uint32_t> windows_;
  std::map<std::array<std::string, 3>, journal::MetricMetadata> metrics_;  // by name, layer and device
  std::set<std::string_view> notices_;
};

}  // namespace layermem::recorder
