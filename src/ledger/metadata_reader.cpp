#include "ledger/metadata_reader.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace layermem::ledger {
namespace {

constexpr std::size_t most_metadata_bytes = 1U << 16U, most_tags = 1024, most_facts = 64, most_words = 1024;

bool take_fact(RankFigures& rank, journal::FactMetadata fact) {
  if (fact.fact == journal::Fact::target) {
    rank.target = std::move(fact.value);
    return true;
  }
  if (fact.fact == journal::Fact::word_of_command) {
    if (rank.command.size() >= most_words) return false;
    rank.command.push_back(std::move(fact.value));
    return true;
  }
  auto& facts = fact.fact == journal::Fact::hardware ? rank.hardware : rank.versions;
  if (facts.size() >= most_facts && !facts.contains(fact.key)) return false;
  facts[fact.key] = std::move(fact.value);
  return true;
}

}  // namespace

bool MetadataReader::add_text(const journal::Event& event) {
  if (pending_.size() >= most_metadata_bytes) return false;
  pending_.append(reinterpret_cast<const char*>(&event), journal::text_bytes);
  return true;
}

bool MetadataReader::add_library_text(const journal::Event& event) {
  const std::size_t at = event.stamp.detail * journal::text_bytes;
  if (at >= journal::most_library_bytes || event.stamp.subject > most_sites) return false;
  while (libraries_.size() <= event.stamp.subject) libraries_.emplace_back();
  std::string& text = libraries_[event.stamp.subject];
  text.resize(std::max(text.size(), at + journal::text_bytes));
  std::memcpy(&text[at], &event, journal::text_bytes);
  return true;
}

bool MetadataReader::add_code_site(const journal::Event& event, Tally& tally, SiteTable& sites) const {
  const SiteId id{event.stamp.subject};
  if (id == 0 || id > most_sites + 1) return false;
  Provenance made{Site{other_sites}};
  if (id > most_sites) {
    tally.add_notice(too_many_sites);
  } else {
    // A recording that has just started may lack the library, or a part of it.
    const auto library = static_cast<std::uint32_t>(event.bytes);
    const std::string_view text = library < libraries_.size() ? libraries_[library].c_str() : "";
    const std::size_t space = text.find(' ');
    if (text.size() != event.bytes >> 32U || space == std::string_view::npos) return true;
    made.site->file = text.substr(space + 1);
    made.site->address = event.address;
    made.site->build_id = text.substr(0, space);
  }
  sites.set(id, sites.numbered(made));
  return true;
}

bool MetadataReader::finish(const journal::Event& event, BlockTable& blocks, Tally& tally, Payloads& payloads,
                            SiteTable& sites) try {
  std::string bytes = std::exchange(pending_, {});
  if (event.bytes > bytes.size() || bytes.size() - event.bytes >= journal::text_bytes) return false;
  bytes.resize(event.bytes);

  switch (journal::MetadataKind{event.stamp.detail}) {
    case journal::MetadataKind::layer:
      return tally.define(wire::decode<journal::LayerMetadata>(bytes));
    case journal::MetadataKind::tag: {
      const auto tag = wire::decode<journal::TagMetadata>(bytes);
      auto& tags = tally.rank().tags;
      if (tags.size() == most_tags && !tags.contains(tag.key)) return false;
      tags[tag.key] = tag.value;
      return true;
    }
    case journal::MetadataKind::source: {
      const auto source = wire::decode<journal::SourceMetadata>(bytes);
      tally.add_source(source.space, source.name, std::min<Bytes>(source.min_block, largest_block));
      if (source.framework) tally.add_framework(source.space);
      return true;
    }
    case journal::MetadataKind::tensor: {
      const auto [space, layer, address, tensor] = wire::decode<journal::TensorMetadata>(bytes);
      return is_sound(address, tensor.bytes) &&
             tally.describe(space, layer, tensor, blocks.in(space).owner_of(Range::of(address, tensor.bytes)));
    }
    case journal::MetadataKind::mark:
      payloads.texts.push_back(wire::decode<journal::MarkMetadata>(bytes).name);
      blocks.changes().add(Change::of_payload(Change::mark, payloads.texts.size() - 1));
      return true;
    case journal::MetadataKind::figure: {
      const auto figure = wire::decode<journal::FigureMetadata>(bytes);
      if (const bool retries = figure.name == "retries"; retries || figure.name == "out_of_memory_events") {
        blocks.changes().add(
            Change::of_count(figure.space, retries ? MemoryMetric::retries : MemoryMetric::failures, figure.value));
      }
      return tally.raise(figure);
    }
    case journal::MetadataKind::metric: {
      auto [id, metric] = wire::decode<journal::MetricMetadata>(bytes);
      if (id <= most_metrics) tally.windows().define(id, std::move(metric));
      return id <= most_metrics;
    }
    case journal::MetadataKind::window: {
      auto [id, name] = wire::decode<journal::WindowMetadata>(bytes);
      if (id < most_windows) tally.windows().name(id, std::move(name));
      return id < most_windows;
    }
    case journal::MetadataKind::unavailable: {
      auto [id, reason] = wire::decode<journal::UnavailableMetadata>(bytes);
      if (id > most_metrics || !tally.windows().has_metric(id)) return false;
      blocks.changes().add(Change::of_unavailable(id, payloads.texts.size()));
      payloads.texts.push_back(std::move(reason));
      return true;
    }
    case journal::MetadataKind::fact:
      return take_fact(tally.rank(), wire::decode<journal::FactMetadata>(bytes));
    case journal::MetadataKind::site: {
      const auto [id, made] = wire::decode<journal::SiteMetadata>(bytes);
      if (id == 0 || id > most_sites + 1) return false;
      sites.set(id, sites.numbered(made));
      return true;
    }
    case journal::MetadataKind::clue: {
      auto metadata = wire::decode<journal::ClueMetadata>(bytes);
      const BlockPart* part = blocks.in(metadata.space).part_at(metadata.address);
      metadata.clue.made = part == nullptr ? Provenance{} : sites.at(part->site());
      return tally.add_clue(std::move(metadata));
    }
    case journal::MetadataKind::settings: {
      const auto settings = wire::decode<journal::SettingsMetadata>(bytes);
      tally.figures_of(settings.space).allocator_settings = settings.text;
      return true;
    }
    case journal::MetadataKind::notice:
      return tally.add_notice(wire::decode<journal::NoticeMetadata>(bytes).text);
  }
  return false;
} catch (const Error&) {
  return false;
}

}  // namespace layermem::ledger
