// Writes events by hand and settles them.
#pragma once

#include "figures.hpp"
#include "ledger/ledger.hpp"
#include "model/layer_names.hpp"

namespace layermem::test {

using journal::Kind;

constexpr Address a = 1 * 1024 * MiB, b = 2 * a, c = 3 * a;

class Script {
 public:
  std::uint32_t thread = 1;
  bool openmp_worker = false;
  std::uint8_t space = LAYERMEM_HOST;
  SiteId site{};

  Script() = default;
  explicit Script(std::uint64_t most_kept_changes) : ledger_({}, default_most_blocks, most_kept_changes) {}

  /// From now on, blocks are made on this line of `model.py`.
  void go_to(std::uint32_t line) {
    describe(journal::SiteMetadata{site = SiteId{line}, {Site{"model.py", line, "forward"}, {}, "aten::op"}});
  }
  void set_shape(Address address, const char* dtype, const std::vector<std::int64_t>& extents) {
    journal::write_shape(space, address, dtype, extents, [&](const journal::Event& event) { add(event); });
  }

  LayerId layer(const std::string& name) {
    if (const auto known = ids_.find(name); known != ids_.end()) return known->second;
    const std::string parent_name(parent_of(name));
    const LayerId parent = parent_name.empty() ? outside : layer(parent_name);
    const auto id = static_cast<LayerId>(ids_.size() + 1);
    describe(journal::LayerMetadata{id, parent, name, ""});
    return ids_[name] = id;
  }

  template <class Metadata>
  void describe(const Metadata& value) {
    write_metadata(value, [&](const journal::Event& event) { add(event); });
  }

  std::uint64_t enter(const std::string& name, Phase phase) {
    add({++calls_, layer(name), {thread, Kind::enter, 0, static_cast<std::uint8_t>(phase)}});
    return calls_;
  }
  void exit(std::uint64_t call) { add(Kind::exit, call); }
  void alloc(Address address, Bytes bytes) { add(Kind::alloc, address, bytes); }
  void free(Address address) { add(Kind::free, address); }
  void declare(Address address, Bytes bytes, const std::string& name, Role role) {
    add({address,
         static_cast<std::uint64_t>(bytes),
         {layer(name), Kind::declare, space, static_cast<std::uint8_t>(role)}});
  }
  void add_segment(Address address, Bytes bytes, journal::SegmentUse use = {}) {
    add(journal::segment_event(space, address, bytes, use));
  }
  void end_step() { add(Kind::end_step); }

  void add(Kind kind, Address address = 0, Bytes bytes = 0) {
    if (kind == Kind::segment_alloc) return add_segment(address, bytes);
    const bool has_site = kind == Kind::alloc || kind == Kind::system_alloc || kind == Kind::failure;
    add(journal::with_site(
        {address, static_cast<std::uint64_t>(bytes), {thread, kind, space, static_cast<std::uint8_t>(openmp_worker)}},
        has_site ? site : SiteId{}));
  }
  void add(const journal::Event& event) { events_.push_back(event); }

  /// As when the journal fills. The ledger is then rebuilt from its encoded saved state, as a reader's would be.
  void cut() {
    settle(ledger::Ledger::Cut::journal_full);
    ledger::SavedState stored = ledger_.state();
    ledger_.blocks().store_parts([&](const ledger::StoredParts& some) { stored.parts.push_back(some); });
    ledger_ = ledger::Ledger(wire::decode<ledger::SavedState>(wire::encode(stored)));
  }

  /// As if the process died now.
  ledger::SavedState state() {
    Script copy = *this;
    copy.settle(ledger::Ledger::Cut::end);
    return copy.ledger_.state();
  }
  RankFigures figures() { return state().figures; }

 private:
  void settle(ledger::Ledger::Cut cut) {
    ledger_.settle({events_.data(), 0, events_.size()}, cut);
    events_.clear();
  }

  ledger::Ledger ledger_;
  std::vector<journal::Event> events_;
  std::map<std::string, LayerId> ids_;
  std::uint64_t calls_ = 0;
};

}  // namespace layermem::test
