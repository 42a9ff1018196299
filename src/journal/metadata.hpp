// Metadata is whatever holds text, such as a layer's name. It is written as `text` events and then a `metadata` event.
// The lists of fields are part of the file format: add only at the end.
#pragma once

#include "journal/event.hpp"
#include "model/figure_fields.hpp"
#include "model/wire.hpp"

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
  fact
};

struct LayerMetadata {
  static constexpr MetadataKind kind = MetadataKind::layer;
  std::uint32_t id = 0;
  std::uint32_t parent = 0;  // 0 for a root
  std::string name, type;
};
inline auto fields(LayerMetadata& v) { return std::tie(v.id, v.parent, v.name, v.type); }

struct TagMetadata {
  static constexpr MetadataKind kind = MetadataKind::tag;
  std::string key, value;
};
inline auto fields(TagMetadata& v) { return std::tie(v.key, v.value); }

struct SourceMetadata {
  static constexpr MetadataKind kind = MetadataKind::source;
  std::uint8_t space = 0;
  std::string name;
  Bytes min_block = 0;
  bool framework = false;
};
inline auto fields(SourceMetadata& v) { return std::tie(v.space, v.name, v.min_block, v.framework); }

struct TensorMetadata {
  static constexpr MetadataKind kind = MetadataKind::tensor;
  std::uint8_t space = 0;
  std::uint32_t layer = 0;
  std::uint64_t address = 0;
  TensorFigures tensor;
};
inline auto fields(TensorMetadata& v) { return std::tie(v.space, v.layer, v.address, v.tensor); }

struct MarkMetadata {
  static constexpr MetadataKind kind = MetadataKind::mark;
  std::string name;
};
inline auto fields(MarkMetadata& v) { return std::tie(v.name); }

struct NoticeMetadata {
  static constexpr MetadataKind kind = MetadataKind::notice;
  std::string text;
};
inline auto fields(NoticeMetadata& v) { return std::tie(v.text); }

struct FigureMetadata {
  static constexpr MetadataKind kind = MetadataKind::figure;
  std::uint8_t space = 0;
  std::string name;
  Bytes value = 0;
};
inline auto fields(FigureMetadata& v) { return std::tie(v.space, v.name, v.value); }

struct MetricMetadata {
  static constexpr MetadataKind kind = MetadataKind::metric;
  std::uint32_t id = 0;
  MetricFigures metric;
};
inline auto fields(MetricMetadata& v) { return std::tie(v.id, v.metric); }

struct WindowMetadata {
  static constexpr MetadataKind kind = MetadataKind::window;
  std::uint32_t id = 0;
  std::string name;
};
inline auto fields(WindowMetadata& v) { return std::tie(v.id, v.name); }

struct UnavailableMetadata {
  static constexpr MetadataKind kind = MetadataKind::unavailable;
  std::uint32_t metric = 0;
  std::string reason;  // none: it is discarded
};
inline auto fields(UnavailableMetadata& v) { return std::tie(v.metric, v.reason); }

enum class Fact : std::uint8_t { target, hardware, version, word_of_command };
constexpr bool is_known(Fact fact) { return fact <= Fact::word_of_command; }

struct FactMetadata {
  static constexpr MetadataKind kind = MetadataKind::fact;
  Fact fact{};
  std::string key, value;
};
inline auto fields(FactMetadata& v) { return std::tie(v.fact, v.key, v.value); }

inline constexpr std::size_t text_bytes = 16;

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
