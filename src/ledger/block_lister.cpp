#include "ledger/block_lister.hpp"

#include <algorithm>

namespace layermem::ledger {
namespace {

/// Blocks that are one entry of a list.
struct Alike {
  Change first;  // the oldest of them
  Bytes bytes = 0;
  std::uint64_t count = 0;
  const BlockShape* shape = nullptr;
  bool shapes_differ = false, layers_differ = false;

  void add(const Alike& other) {
    if (count == 0) return void(*this = other);
    const bool is_same_shape =
        shape == other.shape || (shape != nullptr && other.shape != nullptr && shape->text == other.shape->text);
    shapes_differ |= other.shapes_differ || !is_same_shape || first.bytes != other.first.bytes;
    layers_differ |= other.layers_differ || first.layer() != other.first.layer();
    if (other.first.birth() < first.birth()) first = other.first;
    bytes += other.bytes;
    count += other.count;
  }
};

class AlikeSums {
 public:
  void add_block(const Change& block, const Births& births) {
    add(block.layer(), block.bytes, {block, block.bytes, 1, births.shape_of(block.birth(), block.bytes)});
  }
  void add(LayerId layer, Bytes size, const Alike& some) {
    const Change& block = some.first;
    sums_[{std::uint64_t{layer} << 40U | static_cast<std::uint64_t>(block.role) << 32U | block.site(), size}].add(some);
  }

  /// In no order.
  [[nodiscard]] std::vector<const Alike*> all() const {
    std::vector<const Alike*> entries;
    entries.reserve(sums_.size());
    for (const auto& [key, sum] : sums_) entries.push_back(&sum);
    return entries;
  }

 private:
  absl::flat_hash_map<std::pair<std::uint64_t, Bytes>, Alike> sums_;
};

std::vector<BlockFigures> largest_of(std::vector<const Alike*> entries, std::size_t most, const BlockLister& from) {
  const auto is_less = [](const Alike* a, const Alike* b) {
    return std::tuple(a->bytes, b->first.birth(), b->first.account()) <
           std::tuple(b->bytes, a->first.birth(), a->first.account());
  };
  std::vector<BlockFigures> list;
  for (std::ranges::make_heap(entries, is_less); !entries.empty() && list.size() < most; entries.pop_back()) {
    std::ranges::pop_heap(entries, is_less);
    const auto& [first, bytes, count, shape, shapes_differ, layers_differ] = *entries.back();
    BlockFigures& entry = list.emplace_back();
    if (!layers_differ) entry.layer = from.tally.layer_name(first.layer());
    entry.role = first.role;
    entry.bytes = bytes;
    entry.count = count;
    entry.first_step = from.births.step_of(first.birth());
    entry.made = from.sites.at(first.site());
    entry.shapes_differ = shapes_differ;
    if (shape != nullptr && !shapes_differ) shape->copy_to(entry);
  }
  if (!entries.empty()) list.emplace_back();
  for (const Alike* entry : entries) {
    list.back().bytes += entry->bytes;
    list.back().count += entry->count;
  }
  return list;
}

BlockLists lists_of(const std::vector<const Alike*>& entries, std::size_t most, const BlockLister& from) {
  AlikeSums by_site;
  for (const Alike* entry : entries) by_site.add(entry->first.site() == 0 ? entry->first.layer() : outside, 0, *entry);
  return {largest_of(entries, most, from), largest_of(by_site.all(), most, from)};
}

}  // namespace

void Rewind::follow(const Changes& changes, SpaceId space, const std::function<bool(const Change&)>& is_moment) {
  bool has_come = !is_moment;
  if (!has_come) newest = changes.start();
  changes.for_each_span([&](std::span<const Change> span) {
    for (const Change& change : span) {
      if (change.space != space) continue;
      if (!has_come) {
        if (change.kind == Change::use) newest = std::max(newest, change.birth());
        has_come = is_moment(change);
      } else if (change.birth() <= newest && change.kind == Change::use && change.bytes != 0) {
        undo.push_back(change.undone());
      }
    }
  });
}

BlockLists BlockLister::list(SpaceId space, Rewind rewind, std::size_t most) const {
  net(rewind.undo);
  AlikeSums sums;
  std::vector<Change> in_parts = std::move(rewind.undo);
  const auto undo = [&in_parts, count = in_parts.size()] { return std::span(in_parts).first(count); };
  // Most blocks that have changed since are gone. So this spares nearly all the others a search.
  std::vector<bool> may_have_changed(std::bit_ceil(32 * undo().size()));
  const auto bit_of = [&](const Change& block) {
    return may_have_changed[block.birth() & (may_have_changed.size() - 1)];
  };
  for (const Change& change : undo()) bit_of(change) = true;
  blocks.for_each_holding(space, [&](const Change& held, bool is_split) {
    if (held.birth() > rewind.newest) return;
    if (is_split || (bit_of(held) && std::ranges::binary_search(undo(), held.birth(), {}, &Change::birth))) {
      in_parts.push_back(held);
    } else {
      sums.add_block(held, births);
    }
  });
  net(in_parts);
  for (const Change& block : in_parts) {
    if (block.bytes > 0) sums.add_block(block, births);
  }
  return lists_of(sums.all(), most, *this);
}

void BlockLister::list(SpaceId space, std::vector<Leak>& leaks, std::size_t most) const {
  if (leaks.empty()) return;
  std::map<std::pair<std::string_view, std::optional<Role>>, std::size_t> places;
  for (std::size_t i = 0; i < leaks.size(); ++i) places[{leaks[i].layer, leaks[i].role}] = i;
  std::vector<AlikeSums> sums(leaks.size());
  blocks.for_each_holding(space, [&](const Change& held, bool /*is_split*/) {
    const auto leak = places.find({tally.layer_name(held.layer()), held.role});
    if (leak == places.end() || births.step_of(held.birth()) < leaks[leak->second].first_step) return;
    sums[leak->second].add_block(held, births);
  });
  for (std::size_t i = 0; i < leaks.size(); ++i) {
    if (leaks[i].role) leaks[i].blocks = lists_of(sums[i].all(), most, *this);
  }
}

}  // namespace layermem::ledger
