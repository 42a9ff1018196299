// The events that move no bytes: readings, failures, windows and metadata.
#include "journal/metadata.hpp"
#include "ledger/ledger.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace layermem::ledger {
namespace {

using journal::Event;
using journal::Kind;

constexpr std::size_t most_tags = 1024, most_notices = 64, most_facts = 64, most_words = 1024;

Change count_of(SpaceId space, MemoryMetric metric, std::optional<Bytes> total = {}) {
  return {.bytes = total.value_or(0),
          .block = total ? 1U : 0U,
          .layer = static_cast<LayerId>(metric),
          .space = space,
          .kind = Change::count};
}

}  // namespace

void Ledger::take_charge(const Event& event, Bytes bytes) {
  const SpaceId space = event.stamp.space;
  blocks_.changes().add({.bytes = bytes, .block = payloads_.charges.size(), .space = space, .kind = Change::charge});
  auto& [reading, anonymous] = payloads_.charges.emplace_back();
  const journal::ChargeDetail detail{event.stamp.detail};
  const auto part = static_cast<Bytes>(std::min(event.address, event.bytes));
  if (detail == journal::ChargeDetail::cached_by_driver) reading.driver_cached_bytes = part;
  if (detail == journal::ChargeDetail::anonymous) anonymous = part;
  // The host has too many system blocks to sum in each step.
  if (space != LAYERMEM_HOST && std::ranges::count(spaces_with_framework_, space) != 0 &&
      tally_.source_count(space) > 1) {
    reading.outside_framework_bytes = blocks_.outside_framework(space);
  }
}

/// Explaining a failure visits every layer and every pooled block, so those that later ones will push out are skipped.
void Ledger::take_failure(const Event& event, Bytes bytes, journal::Events later) {
  const SpaceId space = event.stamp.space;
  // Each allocator in a stack reports the same failure.
  if (std::exchange(refused_, bytes) != bytes) blocks_.changes().add(count_of(space, MemoryMetric::failures));
  failing_thread_ = event.stamp.subject;
  if (failures_to_come_ != 0) {
    --failures_to_come_;
  } else {
    for (; later.begin < later.end; ++later.begin) failures_to_come_ += later[later.begin].stamp.kind == Kind::failure;
  }
  if (failures_to_come_ >= 4 * most_failures) return;
  blocks_.changes().add({.bytes = bytes,
                         .block = payloads_.failures.size(),
                         .space = space,
                         .call = owner_of(event),
                         .kind = Change::failure});
  const Hole hole = blocks_.largest_hole(space);
  Failure& failure = payloads_.failures.emplace_back();
  failure.largest_hole_bytes = hole.bytes;
  for (const BlockPart& pin : hole.pins) failure.pins.push_back({tally_.layer_name(pin.layer), pin.role, pin.bytes});
}

bool Ledger::take_measure(const Event& event) {
  const std::uint32_t id = event.stamp.subject;
  const bool is_sound =
      id <= most_metrics && windows().has_metric(id) && std::abs(std::bit_cast<double>(event.bytes)) <= 1e30;
  if (is_sound)
    blocks_.changes().add(
        {.bytes = std::bit_cast<Bytes>(event.bytes), .block = event.address, .layer = id, .kind = Change::measure});
  return is_sound;
}

Change Ledger::edge_of(const Event& event, Change::Kind kind) {
  return {.bytes = static_cast<Bytes>(std::min(event.bytes, largest_block)),
          .block = event.address,
          .layer = event.stamp.subject,
          .kind = kind};
}

bool Ledger::take_fact(journal::FactMetadata fact) {
  RankFigures& rank = tally_.rank();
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

bool Ledger::add_notice(std::string text) {
  std::vector<std::string>& notices = tally_.rank().adapter_notices;
  if (std::ranges::count(notices, text) != 0) return true;
  if (notices.size() >= most_notices) return false;
  notices.push_back(std::move(text));
  return true;
}

void Ledger::narrow(const std::string& why) { add_notice(narrowed_ = why); }

bool Ledger::take_metadata(const Event& event) try {
  std::string bytes = std::exchange(metadata_, {});
  if (event.bytes > bytes.size() || bytes.size() - event.bytes >= journal::text_bytes) return false;
  bytes.resize(event.bytes);

  switch (journal::MetadataKind{event.stamp.detail}) {
    case journal::MetadataKind::layer:
      return tally_.define(wire::decode<journal::LayerMetadata>(bytes));
    case journal::MetadataKind::tag: {
      const auto tag = wire::decode<journal::TagMetadata>(bytes);
      auto& tags = tally_.rank().tags;
      if (tags.size() == most_tags && !tags.contains(tag.key)) return false;
      tags[tag.key] = tag.value;
      return true;
    }
    case journal::MetadataKind::source: {
      const auto source = wire::decode<journal::SourceMetadata>(bytes);
      tally_.add_source(source.space, source.name, std::min<Bytes>(source.min_block, largest_block));
      if (source.framework) first_framework_in(source.space);
      return true;
    }
    case journal::MetadataKind::tensor: {
      const auto [space, layer, address, tensor] = wire::decode<journal::TensorMetadata>(bytes);
      return is_sound(address, tensor.bytes) &&
             tally_.describe(space, layer, tensor, blocks_.owner_of(space, Range::of(address, tensor.bytes)));
    }
    case journal::MetadataKind::mark:
      payloads_.texts.push_back(wire::decode<journal::MarkMetadata>(bytes).name);
      blocks_.changes().add({.block = payloads_.texts.size() - 1, .kind = Change::mark});
      return true;
    case journal::MetadataKind::figure: {
      const auto figure = wire::decode<journal::FigureMetadata>(bytes);
      if (const bool retries = figure.name == "retries"; retries || figure.name == "out_of_memory_events") {
        blocks_.changes().add(
            count_of(figure.space, retries ? MemoryMetric::retries : MemoryMetric::failures, figure.value));
      }
      return tally_.raise(figure);
    }
    case journal::MetadataKind::metric: {
      auto [id, metric] = wire::decode<journal::MetricMetadata>(bytes);
      if (id <= most_metrics) windows().define(id, std::move(metric));
      return id <= most_metrics;
    }
    case journal::MetadataKind::window: {
      auto [id, name] = wire::decode<journal::WindowMetadata>(bytes);
      if (id < most_windows) windows().name(id, std::move(name));
      return id < most_windows;
    }
    case journal::MetadataKind::unavailable: {
      auto [id, reason] = wire::decode<journal::UnavailableMetadata>(bytes);
      if (id > most_metrics || !windows().has_metric(id)) return false;
      blocks_.changes().add({.block = payloads_.texts.size(), .layer = id, .kind = Change::unavailable});
      payloads_.texts.push_back(std::move(reason));
      return true;
    }
    case journal::MetadataKind::fact:
      return take_fact(wire::decode<journal::FactMetadata>(bytes));
    case journal::MetadataKind::notice:
      return add_notice(wire::decode<journal::NoticeMetadata>(bytes).text);
  }
  return false;
} catch (const Error&) {
  return false;
}

}  // namespace layermem::ledger
