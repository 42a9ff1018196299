// Notes are the events that hold text. One is written as `text` events and then a `note` event.
// The lists of fields are part of the file format: add only at the end.
#pragma once

#include "journal/event.hpp"
#include "support/figure_fields.hpp"
#include "support/wire.hpp"

#include <array>
#include <string>

namespace layermem::journal {

enum class NoteKind : std::uint8_t {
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

struct LayerNote {
  static constexpr NoteKind kind = NoteKind::layer;
  std::uint32_t id = 0;
  std::uint32_t parent = 0;  // 0 for a root
  std::string name, type;
};
inline auto fields(LayerNote& v) { return std::tie(v.id, v.parent, v.name, v.type); }

struct TagNote {
  static constexpr NoteKind kind = NoteKind::tag;
  std::string key, value;
};
inline auto fields(TagNote& v) { return std::tie(v.key, v.value); }

struct SourceNote {
  static constexpr NoteKind kind = NoteKind::source;
  std::uint8_t space = 0;
  std::string name;
  Bytes min_block = 0;
  bool framework = false;
};
inline auto fields(SourceNote& v) { return std::tie(v.space, v.name, v.min_block, v.framework); }

struct TensorNote {
  static constexpr NoteKind kind = NoteKind::tensor;
  std::uint8_t space = 0;
  std::uint32_t layer = 0;
  std::uint64_t address = 0;
  TensorFigures tensor;
};
inline auto fields(TensorNote& v) { return std::tie(v.space, v.layer, v.address, v.tensor); }

struct MarkNote {
  static constexpr NoteKind kind = NoteKind::mark;
  std::string name;
};
inline auto fields(MarkNote& v) { return std::tie(v.name); }

struct NoticeNote {
  static constexpr NoteKind kind = NoteKind::notice;
  std::string text;
};
inline auto fields(NoticeNote& v) { return std::tie(v.text); }

struct FigureNote {
  static constexpr NoteKind kind = NoteKind::figure;
  std::uint8_t space = 0;
  std::string name;
  Bytes value = 0;
};
inline auto fields(FigureNote& v) { return std::tie(v.space, v.name, v.value); }

struct MetricNote {
  static constexpr NoteKind kind = NoteKind::metric;
  std::uint32_t id = 0;
  MetricFigures metric;
};
inline auto fields(MetricNote& v) { return std::tie(v.id, v.metric); }

struct WindowNote {
  static constexpr NoteKind kind = NoteKind::window;
  std::uint32_t id = 0;
  std::string name;
};
inline auto fields(WindowNote& v) { return std::tie(v.id, v.name); }

struct UnavailableNote {
  static constexpr NoteKind kind = NoteKind::unavailable;
  std::uint32_t metric = 0;
  std::string reason;  // none: it is discarded
};
inline auto fields(UnavailableNote& v) { return std::tie(v.metric, v.reason); }

enum class Fact : std::uint8_t { target, hardware, version, word_of_command };
constexpr bool is_known(Fact fact) { return fact <= Fact::word_of_command; }

struct FactNote {
  static constexpr NoteKind kind = NoteKind::fact;
  Fact fact{};
  std::string key, value;
};
inline auto fields(FactNote& v) { return std::tie(v.fact, v.key, v.value); }

inline constexpr std::size_t text_bytes = 16;

/// Passes the events of `note` to `append`. Other events may come between them, but not another note's.
template <class Note, class Append>
void write_note(const Note& note, Append&& append) {
  const std::string bytes = wire::encode(note);
  for (std::size_t at = 0; at < bytes.size(); at += text_bytes) {
    std::array<std::uint64_t, 2> words{};
    bytes.copy(reinterpret_cast<char*>(words.data()), text_bytes, at);
    append(Event{words[0], words[1], {.kind = Kind::text}});
  }
  append(Event{0, bytes.size(), {.kind = Kind::note, .detail = static_cast<std::uint8_t>(Note::kind)}});
}

}  // namespace layermem::journal
