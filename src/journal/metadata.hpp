// Metadata is whatever holds text, such as a layer's name. It is written as `text` events and then a `metadata` event.
#pragma once

#include "journal/event.hpp"
#include "model/figure_fields.hpp"
#include "model/ids.hpp"

#include <array>
#include <string>

namespace layermem::journal {

enum class MetadataKind : std::uint8_t {
  layer,
  tag,
  source,
  tensor,
  mark,
  notice,
  figure,
  metric,
  window,
  unavailable,
  fact,
  site,
  clue,
  settings
};

struct LayerMetadata {
  static constexpr MetadataKind kind = MetadataKind::layer;
  LayerId id{};
  LayerId parent{};  // `outside` for a root
  std::string name, type;
};
void fields(LayerMetadata& v, auto&& f) { f(1, v.id), f(2, v.parent), f(3, v.name), f(4, v.type); }

struct TagMetadata {
  static constexpr MetadataKind kind = MetadataKind::tag;
  std::string key, value;
};
void fields(TagMetadata& v, auto&& f) { f(1, v.key), f(2, v.value); }

struct SourceMetadata {
  static constexpr MetadataKind kind = MetadataKind::source;
  SpaceId space{};
  std::string name;
  Bytes min_block = 0;
  bool framework = false;
};
void fields(SourceMetadata& v, auto&& f) { f(1, v.space), f(2, v.name), f(3, v.min_block), f(4, v.framework); }

struct TensorMetadata {
  static constexpr MetadataKind kind = MetadataKind::tensor;
  SpaceId space{};
  LayerId layer{};
  std::uint64_t address = 0;
  TensorFigures tensor;
};
void fields(TensorMetadata& v, auto&& f) { f(1, v.space), f(2, v.layer), f(3, v.address), f(4, v.tensor); }

struct MarkMetadata {
  static constexpr MetadataKind kind = MetadataKind::mark;
  std::string name;
};
void fields(MarkMetadata& v, auto&& f) { f(1, v.name); }

struct NoticeMetadata {
  static constexpr MetadataKind kind = MetadataKind::notice;
  std::string text;
};
void fields(NoticeMetadata& v, auto&& f) { f(1, v.text); }

struct FigureMetadata {
  static constexpr MetadataKind kind = MetadataKind::figure;
  SpaceId space{};
  std::string name;
  Bytes value = 0;
};
void fields(FigureMetadata& v, auto&& f) { f(1, v.space), f(2, v.name), f(3, v.value); }

struct MetricMetadata {
  static constexpr MetadataKind kind = MetadataKind::metric;
  MetricId id{};
  MetricFigures metric;
};
void fields(MetricMetadata& v, auto&& f) { f(1, v.id), f(2, v.metric); }

struct WindowMetadata {
  static constexpr MetadataKind kind = MetadataKind::window;
  WindowId id{};
  std::string name;
};
void fields(WindowMetadata& v, auto&& f) { f(1, v.id), f(2, v.name); }

struct UnavailableMetadata {
  static constexpr MetadataKind kind = MetadataKind::unavailable;
  MetricId metric{};
  std::string reason;  // none: it is discarded
};
void fields(UnavailableMetadata& v, auto&& f) { f(1, v.metric), f(2, v.reason); }

enum class Fact : std::uint8_t { target, hardware, version, word_of_command };
constexpr bool is_known(Fact fact) { return fact <= Fact::word_of_command; }

struct FactMetadata {
  static constexpr MetadataKind kind = MetadataKind::fact;
  Fact fact{};
  std::string key, value;
};
void fields(FactMetadata& v, auto&& f) { f(1, v.fact), f(2, v.key), f(3, v.value); }

struct SiteMetadata {
  static constexpr MetadataKind kind = MetadataKind::site;
  SiteId id{};
  Provenance made;
};
void fields(SiteMetadata& v, auto&& f) { f(1, v.id), f(2, v.made); }

struct ClueMetadata {
  static constexpr MetadataKind kind = MetadataKind::clue;
  SpaceId space{};
  std::uint64_t address = 0;
  Clue clue;
  std::vector<LayerId> layers;
  bool explains_untracked = false;
};
void fields(ClueMetadata& v, auto&& f) {
  f(1, v.space), f(2, v.address), f(3, v.clue), f(4, v.layers), f(5, v.explains_untracked);
}

struct SettingsMetadata {
  static constexpr MetadataKind kind = MetadataKind::settings;
  SpaceId space{};
  std::string text;
};
void fields(SettingsMetadata& v, auto&& f) { f(1, v.space), f(2, v.text); }

inline constexpr std::size_t text_bytes = 16;
/// Of a library's build id, a space, and its path.
inline constexpr std::size_t most_library_bytes = 80 * text_bytes;

/// Passes the events of `metadata` to `append`. Other events may come between them, but not other metadata's.
template <class Metadata, class Append>
void write_metadata(const Metadata& metadata, Append&& append) {
  const std::string bytes = wire::encode(metadata);
  for (std::size_t at = 0; at < bytes.size(); at += text_bytes) {
    std::array<std::uint64_t, 2> words{};
    bytes.copy(reinterpret_cast<char*>(words.data()), text_bytes, at);
    append(Event{words[0], words[1], {.kind = Kind::text}});
  }
  append(Event{0, bytes.size(), {.kind = Kind::metadata, .detail = static_cast<std::uint8_t>(Metadata::kind)}});
}

}  // namespace layermem::journal
