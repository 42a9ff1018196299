#include "analysis/families.hpp"

#include "model/layer_names.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>

namespace layermem::analysis {
namespace {

/// The text between a label's numbers, and those numbers: `conv3x3` is `conv`, `x` and nothing, around 3 and 3.
struct Label {
  std::vector<std::string_view> words, numbers;

  explicit Label(std::string_view text) {
    constexpr std::string_view digits = "0123456789";
    for (;;) {
      words.push_back(text.substr(0, text.find_first_of(digits)));
      text.remove_prefix(words.back().size());
      if (text.empty()) return;
      numbers.push_back(text.substr(0, text.find_first_not_of(digits)));
      text.remove_prefix(numbers.back().size());
    }
  }
};

/// A layer, and the parts of its name that have not been folded yet.
struct Unfolded {
  const Families::Layer* layer;
  std::string_view rest;

  [[nodiscard]] std::string_view first_part() const { return ancestor_at(rest, 1); }
  [[nodiscard]] bool has_more() const { return first_part().size() + 1 < rest.size(); }
};

/// The layers at and below one label of one parent.
struct Sibling {
  Label label;
  std::string_view type{};  // empty if it is no layer itself
  std::vector<Unfolded> layers{};
  bool has_children = false;
};

/// A number that differs is `*`. Where other siblings would match that too, its values are listed.
std::string pattern_of(const std::vector<Sibling>& members, bool is_every_match) {
  constexpr std::size_t most_listed = 4;
  const Label& first = members.front().label;
  std::string pattern(first.words.front());
  for (std::size_t i = 0; i < first.numbers.size(); ++i) {
    std::vector<std::string> values;
    values.reserve(members.size());
    for (const Sibling& member : members) values.emplace_back(member.label.numbers[i]);
    if (std::ranges::count(values, values.front()) == std::ssize(values)) {
      pattern += values.front();
    } else {
      if (values.size() > most_listed) values = {values[0], values[1], "…", values.back()};
      pattern += is_every_match ? "*" : "{" + absl::StrJoin(values, ",") + "}";
    }
    pattern += first.words[i + 1];
  }
  return pattern;
}

std::vector<Sibling> siblings_of(std::vector<Unfolded> layers) {
  const auto label_of = [](const Unfolded& each) { return each.has_more() ? each.first_part() : each.rest; };
  std::vector<Sibling> siblings;
  for (std::vector<Unfolded>& same : grouped(std::move(layers), label_of)) {
    Sibling& sibling = siblings.emplace_back(Sibling{Label(label_of(same.front()))});
    for (const Unfolded& each : same) {
      sibling.has_children |= each.has_more();
      if (!each.has_more() && sibling.type.empty()) sibling.type = each.layer->type;
    }
    sibling.layers = std::move(same);
  }
  return siblings;
}

std::vector<std::vector<Sibling>> families_among(std::vector<Sibling> alike) {
  std::set<std::string_view> types;
  for (const Sibling& sibling : alike) types.insert(sibling.type);
  types.erase("");
  const auto type_of = [&](const Sibling& sibling) { return types.size() > 1 ? sibling.type : ""; };
  std::vector<std::vector<Sibling>> families;
  for (std::vector<Sibling>& family : grouped(std::move(alike), type_of)) {
    if (family.size() != 2 || std::ranges::any_of(family, &Sibling::has_children)) {
      families.push_back(std::move(family));
      continue;
    }
    for (Sibling& single : family) families.push_back({std::move(single)});
  }
  return families;
}

/// `layers` are those below one family, whose name with a dot is `above`.
void fold_below(const std::string& above, std::vector<Unfolded> layers,
                absl::flat_hash_map<std::string, std::string>& names) {
  for (auto& alike : grouped(siblings_of(std::move(layers)), [](const Sibling& each) { return each.label.words; })) {
    const std::vector<std::vector<Sibling>> families = families_among(std::move(alike));
    for (const std::vector<Sibling>& family : families) {
      const std::string name = above + pattern_of(family, families.size() == 1);
      std::vector<Unfolded> below;
      for (const Sibling& member : family) {
        for (const Unfolded& each : member.layers) {
          if (each.has_more()) {
            below.push_back({each.layer, each.rest.substr(each.first_part().size() + 1)});
          } else if (name != each.layer->name) {
            names[std::string(each.layer->name)] = name;
          }
        }
      }
      if (!below.empty()) fold_below(name + ".", std::move(below), names);
    }
  }
}

/// Such a label means nothing without its parent's.
bool starts_with_number(std::string_view label) {
  return label.empty() || absl::ascii_isdigit(label.front()) || label.front() == '*' || label.front() == '{';
}

bool is_below(std::string_view name, std::string_view ancestor) {
  return name.size() > ancestor.size() && name.starts_with(ancestor) && name[ancestor.size()] == '.';
}

}  // namespace

Families::Families(std::span<const Layer> layers) {
  std::vector<Unfolded> all;
  all.reserve(layers.size());
  for (const Layer& layer : layers) all.push_back({&layer, layer.name});
  fold_below("", std::move(all), names_);
}

const std::string& Families::of(const std::string& layer) const {
  const auto found = names_.find(layer);
  return found == names_.end() ? layer : found->second;  // NOLINT(bugprone-return-const-ref-from-parameter)
}

std::string with_count(const std::string& name, std::size_t count) {
  return count > 1 ? name + " ×" + std::to_string(count) : name;
}

std::string member_label(std::string_view member, std::string_view family) {
  const std::vector<std::string> own = absl::StrSplit(std::string(member), '.'),
                                 shared = absl::StrSplit(std::string(family), '.');
  auto first = std::ranges::mismatch(own, shared).in1;
  const auto end = std::mismatch(own.rbegin(), own.rend(), shared.rbegin(), shared.rend()).first.base();
  if (first >= end) return std::string(member);
  while (first != own.begin() && starts_with_number(*first)) --first;
  return absl::StrJoin(first, end, ".");
}

std::string shared_prefix(std::span<const std::string> names) {
  std::vector<std::string_view> layers(names.begin(), names.end());
  std::erase_if(layers, [](std::string_view name) { return name.starts_with('('); });
  if (layers.empty()) return "";
  std::string_view prefix = layers.front();
  const auto suits = [&](std::string_view name) {
    return name == prefix || (is_below(name, prefix) && !starts_with_number(name.substr(prefix.size() + 1)));
  };
  if (std::ranges::count(layers, prefix) == std::ssize(layers)) prefix = parent_of(prefix);
  while (!prefix.empty() &&
         (prefix.find_first_of("*{") != std::string_view::npos || !std::ranges::all_of(layers, suits)))
    prefix = parent_of(prefix);
  return std::string(prefix);
}

std::string without_prefix(const std::string& name, const std::string& prefix) {
  if (prefix.empty() || name == prefix) return prefix.empty() ? name : itself;
  for (std::string_view above = prefix; !above.empty(); above = parent_of(above)) {
    if (!is_below(name, above)) break;
    if (!starts_with_number(name.substr(above.size() + 1))) return name.substr(above.size() + 1);
  }
  return name;
}

}  // namespace layermem::analysis
