#include "analysis/holders.hpp"

#include "analysis/layers.hpp"
#include "model/layer_names.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <list>

namespace layermem::analysis {
namespace {

struct HeldBy {
  std::string name, type;
  ByRole bytes;
};

/// A family's subtrees together, or with `is_own`, its members' own bytes.
struct Branch {
  std::string name{}, type{};
  bool is_own = false;
  ByRole bytes{};
  std::size_t place = 0, holding = 0;  // its first layer in the model; how many of its layers hold anything
  std::map<std::string_view, Bytes> members{};
  std::list<Branch> children{};
  bool is_shown = false;

  void add(std::string_view member, const ByRole& more) {
    for (const Role role : roles) bytes[role] += more[role];
    members[member] += total(more);
    holding += total(more) != 0 ? 1 : 0;
  }
};

Branch tree_of(const std::vector<HeldBy>& layers, bool fold) {
  const Families families = families_of(layers, fold);
  Branch root;
  absl::flat_hash_map<std::pair<std::string_view, bool>, Branch*> branches;
  for (std::size_t place = 0; place < layers.size(); ++place) {
    const auto& [name, type, bytes] = layers[place];
    const std::string& family = families.of(name);
    Branch* branch = &root;
    const auto descend = [&](std::string_view key, bool is_own, std::string_view member) {
      Branch*& child = branches[{key, is_own}];
      if (child == nullptr) child = &branch->children.emplace_back(Branch{std::string(key), "", is_own, {}, place});
      branch = child;
      branch->add(member, bytes);
    };
    for (int depth = 1; fold && (depth == 1 || branch->name != family); ++depth)
      descend(ancestor_at(family, depth), false, ancestor_at(name, depth));
    branch->type = type;
    descend(family, fold, name);
    branch->type = type;
  }
  return root;
}

/// Leaves out what holds nothing. A branch with one child then gives way to it.
void collapse_chains(Branch& branch) {
  std::erase_if(branch.children, [](const Branch& child) { return child.holding == 0; });
  for (Branch& child : branch.children) {
    collapse_chains(child);
    if (child.children.size() != 1) continue;
    Branch only = std::move(child.children.front());
    if (only.is_own && only.name == child.name) {
      child.children.clear();
    } else {
      child = std::move(only);
    }
  }
}

bool is_family(const Branch& branch, const std::string& above) {
  return branch.members.size() > 1 && branch.name.find_first_of("*{", above.size()) != std::string::npos;
}

/// A row that nearly repeats one of its children says nothing, so its children take its place. That makes their labels
/// longer, by one part at most.
void skip_near_chains(Branch& branch) {
  for (auto child = branch.children.begin(); child != branch.children.end();) {
    skip_near_chains(*child);
    const auto is_most = [&](const Branch& part) { return total(part.bytes) >= total(child->bytes) / 10 * 9; };
    const auto is_near = [&](const Branch& part) {
      return part.is_own || parent_of(part.name) == child->name || is_family(part, child->name);
    };
    if (!branch.name.empty() && parent_of(child->name) == branch.name && !is_family(*child, branch.name) &&
        std::ranges::any_of(child->children, is_most) && std::ranges::all_of(child->children, is_near)) {
      branch.children.splice(child, child->children);
      child = branch.children.erase(child);
    } else {
      ++child;
    }
  }
}

/// Where only one model has rows, its parts are the top rows.
void open_model(Branch& root, bool (*has_row)(const Branch&)) {
  const auto is_model = [&](const Branch& branch) { return !branch.name.starts_with('(') && has_row(branch); };
  if (std::ranges::count_if(root.children, is_model) != 1) return;
  const auto model = std::ranges::find_if(root.children, is_model);
  if (std::ranges::none_of(model->children, has_row) || is_family(*model, "")) return;
  root.children.splice(model, model->children);
  root.children.erase(model);
}

auto ordering_of(const ReportOptions& options) {
  return [order = Order::parse(options.sort)](const Branch& a, const Branch& b) {
    if (order.kind == Order::by_name) return a.name < b.name;
    const auto key = [&](const Branch& each) {
      return std::tuple(order.kind == Order::by_role ? -each.bytes[order.role] : 0,
                        order.kind == Order::by_model ? 0 : -total(each.bytes), each.place);
    };
    return key(a) < key(b);
  };
}

/// Sorts the tree, and marks the first rows in that order whose parents are shown.
void choose_rows(Branch& root, const ReportOptions& options) {
  const auto is_before = ordering_of(options);
  const auto is_after = [&](const Branch* a, const Branch* b) { return is_before(*b, *a); };
  std::vector<Branch*> waiting{&root};
  for (int rows = 0; !waiting.empty() && (options.top == 0 || rows <= options.top); ++rows) {
    std::ranges::pop_heap(waiting, is_after);
    Branch& next = *waiting.back();
    waiting.pop_back();
    next.is_shown = true;
    next.children.sort(is_before);
    for (Branch& child : next.children) {
      const bool repeats_family = child.is_own && child.name == next.name && next.members.size() > 1 &&
                                  total(child.bytes) >= total(next.bytes) / 5 * 4;
      if (repeats_family && options.top != 0) continue;
      waiting.push_back(&child);
      std::ranges::push_heap(waiting, is_after);
    }
  }
}

Holder::Member largest_of(const Branch& family) {
  const auto bytes_of = [](const auto& member) { return member.second; };
  const auto& [name, bytes] = *std::ranges::max_element(family.members, {}, bytes_of);
  const bool are_equal = bytes * std::ssize(family.members) == total(family.bytes);
  return {are_equal ? "" : member_label(name, family.name), bytes};
}

void add_rows(std::vector<Holder>& rows, const Branch& parent, const std::string& above, std::size_t depth) {
  for (const Branch& branch : parent.children) {
    if (!branch.is_shown) continue;
    std::string label = without_prefix(branch.name, above);
    if (branch.is_own && label != itself) label += std::string(" ") + itself;
    rows.push_back({std::move(label), branch.type, branch.bytes, branch.members.size(), depth});
    if (is_family(branch, above)) rows.back().largest = largest_of(branch);
    add_rows(rows, branch, branch.name, depth + 1);
  }
}

/// `rest` are the layers that are known only as a sum.
Holders holders_of(const std::vector<HeldBy>& layers, const ReportOptions& options, Holder rest = {"", "", {}, 0}) {
  Branch root = tree_of(layers, options.fold);
  collapse_chains(root);
  skip_near_chains(root);
  const std::size_t roots = root.children.size();
  open_model(root, [](const Branch& /*branch*/) { return true; });
  const bool is_open = root.children.size() != roots;
  choose_rows(root, options);
  if (!is_open) open_model(root, [](const Branch& branch) { return branch.is_shown; });
  root.children.sort(ordering_of(options));

  std::vector<std::string> names;
  for (const Branch& branch : root.children) {
    if (branch.is_shown) {
      names.push_back(branch.name);
    } else {
      for (const Role role : roles) rest.bytes[role] += branch.bytes[role];
      rest.count += branch.holding;
    }
  }
  Holders holders{shared_prefix(names), {}};
  add_rows(holders.rows, root, holders.prefix, 0);
  if (rest.count != 0) holders.rows.push_back({absl::StrFormat("%d more", rest.count), "", rest.bytes});
  return holders;
}

Holders holders_in(const SpaceFigures& space, ByRole LayerFigures::* moment, const ReportOptions& options) {
  std::vector<HeldBy> layers;
  layers.reserve(space.layers.size());
  for (const LayerFigures& layer : space.layers) layers.push_back({layer.name, layer.type, layer.*moment});
  return holders_of(layers, options);
}

}  // namespace

Holders holders_at_peak(const SpaceFigures& space, const ReportOptions& options) {
  return holders_in(space, &LayerFigures::at_peak, options);
}

Holders holders_at_end(const SpaceFigures& space, const ReportOptions& options) {
  return holders_in(space, &LayerFigures::live, options);
}

Holders holders_at(const Failure& failure, const ReportOptions& options) {
  std::vector<HeldBy> layers;
  layers.reserve(failure.holders.size());
  for (const auto& [layer, type, bytes] : failure.holders) layers.push_back({layer, type, bytes});
  return holders_of(layers, options, {"", "", failure.held_by_others, failure.other_holders});
}

}  // namespace layermem::analysis
