#include "sources/nvtx/names.hpp"

#include "sources/nvtx/patterns.hpp"

#include <layermem/layermem.hpp>

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace layermem::nvtx {
namespace {

constexpr std::size_t most_domains = 256, most_layers = 20'000, most_numbered = 1024, most_remembered = 4096,
                      most_path_bytes = 1024;
constexpr const char* advice = "; name them in --step-ranges or --ignore-ranges";

/// With `#` for each number.
std::string stem_of(std::string_view name) {
  std::string stem;
  for (const char letter : name) {
    const bool is_digit = letter >= '0' && letter <= '9';
    if (!is_digit || !stem.ends_with('#')) stem += is_digit ? '#' : letter;
  }
  return stem;
}

/// What the name repeats of the path's end is left out: `layers.0.mlp` in `net.layers.0` is `net.layers.0.mlp`.
std::string joined(std::string_view path, std::string_view name) {
  if (path.empty()) return std::string(name);
  const std::string whole = "." + std::string(path), rest = "." + std::string(name);
  std::size_t repeated = rest.size();
  while (repeated != 0 && !whole.ends_with(std::string_view(rest).substr(0, repeated)))
    repeated = rest.rfind('.', repeated - 1);
  return std::string(path).append(rest, repeated);
}

class Names {
 public:
  Domain domain(std::string_view name) {
    const std::size_t index = std::ranges::find(domains_, name) - domains_.begin();
    if (index == most_domains) return {};
    if (index == domains_.size()) domains_.emplace_back(name);
    return static_cast<Domain>(index);
  }

  Meaning meaning(Domain domain, std::string_view name) {
    if (static_cast<std::size_t>(domain) >= domains_.size()) return {};
    key_.assign(1, static_cast<char>(domain)).append(name);
    if (const auto known = remembered_.find(key_); known != remembered_.end()) return known->second;
    const Match match = patterns_.match(domains_[static_cast<std::size_t>(domain)], name);
    const bool names_layer = match.kind != RangeKind::step && match.kind != RangeKind::ignored && !match.layer.empty();
    if (remembered_.size() == most_remembered) remembered_.clear();
    return remembered_[key_] = {match.kind, names_layer ? label(domain, match.layer) : Label::none};
  }

  Place place(Node parent, Label label, bool follows_forward) {
    if (static_cast<std::size_t>(parent) >= nodes_.size()) parent = Node::root;
    const Place outer = nodes_[static_cast<std::size_t>(parent)].place;
    if (label == Label::none || static_cast<std::size_t>(label) >= labels_.size()) return outer;
    LabelEntry& entry = labels_[static_cast<std::size_t>(label)];
    if (follows_forward && parent == Node::root && entry.places == 1) return entry.first_place;

    const std::uint32_t key = static_cast<std::uint32_t>(parent) << 16U | static_cast<std::uint32_t>(label);
    if (const auto known = places_.find(key); known != places_.end()) return known->second;
    if (places_.size() == most_layers) {
      notice_full();
      return outer;
    }
    const NodeEntry& above = nodes_[static_cast<std::size_t>(parent)];
    const bool enters_domain = entry.domain != above.domain && entry.domain != Domain{};
    std::string path = joined(
        enters_domain ? joined(above.path, domains_[static_cast<std::size_t>(entry.domain)]) : above.path, entry.name);
    if (path == above.path || path.size() > most_path_bytes) return places_[key] = outer;

    const Place added{static_cast<Node>(nodes_.size()), layermem_layer(path.c_str(), nullptr)};
    nodes_.push_back({added, entry.domain == Domain{} ? above.domain : entry.domain, std::move(path)});
    if (entry.places++ == 0) entry.first_place = added;
    return places_[key] = added;
  }

  [[nodiscard]] const Patterns& patterns() const { return patterns_; }

 private:
  struct LabelEntry {
    Domain domain;
    std::string name;
    std::uint32_t places = 0;
    Place first_place;
  };
  struct NodeEntry {
    Place place;
    Domain domain;  // the last one in its path
    std::string path;
  };

  Label label(Domain domain, const std::string& name) {
    const std::string key = static_cast<char>(domain) + name, stem = stem_of(name);
    if (const auto known = label_ids_.find(key); known != label_ids_.end()) return known->second;
    if (const auto counted = numbered_.find(stem);
        stem != name && counted != numbered_.end() && counted->second >= most_numbered) {
      if (counted->second++ == most_numbered)
        notice("over 1,024 NVTX ranges are named like '" + stem + "', and further ones share that row" + advice);
      return label(domain, stem);
    }
    if (labels_.size() > most_layers) {
      notice_full();
      return Label::none;
    }
    if (stem != name) ++numbered_[stem];
    labels_.push_back({domain, name});
    return label_ids_[key] = static_cast<Label>(labels_.size() - 1);
  }

  void notice_full() {
    if (std::exchange(is_full_, true)) return;
    notice(std::string("NVTX ranges have made 20,000 layers, and further ones count for the range around them") +
           advice);
  }

  Patterns patterns_;
  std::vector<std::string> domains_{""};
  std::vector<LabelEntry> labels_{1};
  std::vector<NodeEntry> nodes_{1};
  // The keys of these two begin with the domain's number.
  std::unordered_map<std::string, Meaning> remembered_;
  std::unordered_map<std::string, Label> label_ids_;
  std::unordered_map<std::string, std::size_t> numbered_;  // the labels of each stem
  std::unordered_map<std::uint32_t, Place> places_;        // by parent and label
  std::string key_;                                        // kept for its capacity
  bool is_full_ = false;
};

constinit layermem_mutex names_mutex{};
/// Never freed, because ranges may come while the process exits.
constinit Names* all_names LAYERMEM_GUARDED_BY(names_mutex) = nullptr;

template <class Result, class Work>
Result with_names(Work&& work) try {
  const Lock lock(names_mutex);
  if (!lock) return Result();
  if (all_names == nullptr) all_names = new Names;
  return work(*all_names);
} catch (const std::bad_alloc&) {
  return Result();
}

}  // namespace

Domain domain_named(std::string_view name) {
  return with_names<Domain>([&](Names& names) { return names.domain(name); });
}

Meaning meaning_of(Domain domain, std::string_view name) {
  return with_names<Meaning>([&](Names& names) { return names.meaning(domain, name); });
}

Place place_of(Node parent, Label label, bool follows_forward) {
  return with_names<Place>([&](Names& names) { return names.place(parent, label, follows_forward); });
}

void notice_unmatched_patterns() {
  with_names<void>([](Names& names) {
    for (const RangeOption* option : names.patterns().unmatched()) {
      notice(std::string("no NVTX range matched ") + option->flag +
             "; a pattern is a whole name, with * for any text and # for a number");
    }
  });
}

LAYERMEM_LOCK_RULE(no_thread_safety_analysis) void recover_names() {
  if (std::exchange(names_mutex.state, 0) != 0) all_names = nullptr;  // another thread was changing them
}

}  // namespace layermem::nvtx
