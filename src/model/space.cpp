#include "model/space.hpp"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <array>

namespace layermem::model {
namespace {

struct Family {
  Space::Kind kind;
  std::string_view vendor;
  layermem_space first;  // its ids reach to the next family's
};

/// In order of id. These names are known nowhere else.
constexpr std::array families{
    Family{Space::host, host_name, LAYERMEM_HOST},
    Family{Space::pinned, "pinned", LAYERMEM_PINNED},
    Family{Space::managed, "managed", LAYERMEM_MANAGED},
    Family{Space::device, "cuda", LAYERMEM_CUDA(0)},
};

}  // namespace

Space Space::of(SpaceId id) {
  const Family& family = std::ranges::upper_bound(families, layermem_space{id}, {}, &Family::first)[-1];
  return {family.kind, family.vendor, family.kind == device ? std::optional<int>(id - family.first) : std::nullopt};
}

Space Space::of(std::string_view name) {
  const std::size_t colon = name.find(':');
  const auto* family = std::ranges::find(families, name.substr(0, colon), &Family::vendor);
  if (family != families.end() && colon == std::string_view::npos) return {family->kind, family->vendor};
  int index = 0;
  const bool is_numbered = family != families.end() && family->kind == device &&
                           absl::SimpleAtoi(std::string(name.substr(colon + 1)), &index) && index >= 0;
  return is_numbered ? Space{device, family->vendor, index} : Space{unknown, name};
}

std::string Space::name() const { return std::string(vendor) + (index ? ":" + std::to_string(*index) : ""); }

std::optional<SpaceId> Space::id() const {
  const auto* family = std::ranges::find(families, vendor, &Family::vendor);
  if (family == families.end()) return std::nullopt;
  const auto id = static_cast<SpaceId>(family->first + index.value_or(0));
  return of(id).includes(*this) ? std::optional(id) : std::nullopt;
}

}  // namespace layermem::model
