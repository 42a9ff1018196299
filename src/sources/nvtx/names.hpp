// The process's domains, names of ranges, and the layers that those make. Every table is bounded, and all copies of
// NVTX share them. The caller is in a pause. If memory or the lock cannot be had, a range is ignored.
#pragma once

#include "support/range_options.hpp"

#include <cstdint>
#include <string_view>

namespace layermem::nvtx {

/// 0 is the default domain.
enum class Domain : std::uint8_t {};
/// A name in a domain, without the words for its phase.
enum class Label : std::uint16_t { none };
/// A label inside other labels, which is a layer.
enum class Node : std::uint16_t { root };

/// All that is kept of a range's name, so it is also the handle of a registered string.
struct Meaning {
  RangeKind kind = RangeKind::ignored;
  Label label = Label::none;
};

struct Place {
  Node node = Node::root;
  std::uint32_t layer = 0;
};

/// Of a longer name, the rest is not read.
inline constexpr std::size_t most_name_bytes = 512;

Domain domain_named(std::string_view name);
Meaning meaning_of(Domain domain, std::string_view name);
/// `follows_forward`: it is a backward or an update, which may run outside the ranges that its forward ran in.
Place place_of(Node parent, Label label, bool follows_forward);

void notice_unmatched_patterns();
/// In the child of a fork.
void recover_names();

}  // namespace layermem::nvtx
