// What a range's name says, by the patterns of docs/reference/nvtx.md#patterns.
#pragma once

#include "support/range_options.hpp"

#include <string>
#include <string_view>
#include <vector>

namespace layermem::nvtx {

struct Match {
  RangeKind kind;
  std::string layer;  // empty if the range names none
};

class Patterns {
 public:
  /// From the variables, or else the defaults.
  Patterns();

  /// `domain` is empty for the default one.
  Match match(std::string_view domain, std::string_view name);
  /// The user's options that no name has matched.
  [[nodiscard]] std::vector<const RangeOption*> unmatched() const;

 private:
  struct List {
    const RangeOption* option;
    std::vector<std::string> patterns;
    bool awaits_match;
  };
  std::vector<List> lists_;  // the user's first
};

}  // namespace layermem::nvtx
