// Families: layers whose names differ only in numbers, which tables show as one row.
#pragma once

#include <layermem/figures.hpp>

#include <absl/container/flat_hash_map.h>

#include <span>
#include <string_view>

namespace layermem::analysis {

/// Gives each layer its family's name, such as `blocks.*.fc`, which has as many parts as its own. Layers of different
/// types stay apart, as `mlp.{0,2,4}` and `mlp.{1,3,5}`. So do two that have no children, as `fc1` and `fc2`.
class Families {
 public:
  struct Layer {
    std::string_view name, type;
  };

  /// Each layer is a family of its own.
  Families() = default;
  explicit Families(std::span<const Layer> layers);

  /// A layer that it was not given keeps its name.
  [[nodiscard]] const std::string& of(const std::string& layer) const;

 private:
  absl::flat_hash_map<std::string, std::string> names_;
};

/// Each of `layers` has a `name` and a `type`.
Families families_of(const auto& layers, bool fold) {
  if (!fold) return {};
  std::vector<Families::Layer> named;
  named.reserve(layers.size());
  for (const auto& layer : layers) named.push_back({layer.name, layer.type});
  return Families(named);
}

/// Gathers `items` by `key_of`, in the order of each group's first.
template <class Item, class KeyOf>
std::vector<std::vector<Item>> grouped(std::vector<Item> items, KeyOf&& key_of) {
  std::map<std::decay_t<std::invoke_result_t<KeyOf, const Item&>>, std::size_t> places;
  std::vector<std::vector<Item>> groups;
  for (Item& item : items) {
    const auto [place, is_new] = places.try_emplace(key_of(item), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(std::move(item));
  }
  return groups;
}

/// `blocks.* ×24`, or only the name if there is one.
std::string with_count(const std::string& name, std::size_t count);

/// What tells a member from the rest of its family: `blocks.3` for `net.blocks.3.fc` in `net.blocks.*.fc`.
std::string member_label(std::string_view member, std::string_view family);

/// The ancestor that all of `names` share, but for layermem's own rows. It may be one of them. It is no family,
/// and leaves no name starting with a number.
std::string shared_prefix(std::span<const std::string> names);
/// A name as it is shown under that prefix.
std::string without_prefix(const std::string& name, const std::string& prefix);

inline constexpr const char* itself = "(itself)";

}  // namespace layermem::analysis
