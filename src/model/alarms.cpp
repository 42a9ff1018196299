#include "model/alarms.hpp"

#include "model/layer_names.hpp"
#include "model/limits.hpp"
#include "support/text.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>

namespace layermem::model {
namespace {

/// What is the same for the parts of one leak. Empty if it is a leak of its own.
std::string bond_of(const Leak& leak, const Clue* clue) {
  if (clue != nullptr) return absl::StrFormat("%s %s", clue->name, clue->place);
  const bool has_sites = leak.blocks && !leak.blocks->sites.empty();
  const std::optional<Site> own = has_sites ? leak.blocks->sites.front().made.own_site : std::nullopt;
  return own ? absl::StrFormat("%s:%d", own->file, own->line) : "";
}

void add_part(WholeLeak& whole, const Leak& leak) {
  const auto is_in = [&](std::string_view ancestor) {
    return leak.layer == ancestor || leak.layer.starts_with(std::string(ancestor) + ".");
  };
  Leak& sum = whole.sum;
  whole.parts.push_back(&leak);
  if (leak.role) ++whole.layers;
  if (whole.parts.size() == 1)
    return void(sum = {leak.layer, leak.role, leak.bytes, leak.bytes_per_step, leak.first_step, {}, leak.last_step});
  sum.bytes += leak.bytes;
  sum.bytes_per_step += leak.bytes_per_step;
  sum.first_step = std::min(sum.first_step, leak.first_step);
  sum.last_step = std::min(sum.last_step, leak.last_step);
  if (!leak.role || leak.layer == outside_layer) return;
  if (!sum.role || sum.layer == outside_layer) sum.layer = leak.layer, sum.role = leak.role;
  std::string_view ancestor = sum.layer;
  while (!ancestor.empty() && !is_in(ancestor)) ancestor = parent_of(ancestor);
  if (!ancestor.empty()) sum.layer = std::string(ancestor);
}

std::string what_leaks(const WholeLeak& whole) {
  const Leak& leak = whole.sum;
  if (leak.layer == workers_layer) return "The private memory of worker processes";
  if (!leak.role)
    return whole.clue != nullptr ? "Memory outside tensors"
                                 : "Untracked memory, outside the allocators that are followed,";
  if (leak.layer == shared_memory_layer) return "Shared memory";
  return absl::StrFormat("%s (%s%s)", leak.layer, name_of(*leak.role),
                         whole.layers > 1 ? absl::StrFormat(", %d layers", whole.layers) : "");
}

std::string why_it_leaks(const Clue& clue, bool has_ended) {
  if (clue.cause == "graph")
    return keeper_of(clue) + " keeps each step's autograd graph. Add .item() or .detach() to what goes into it.";
  if (clue.cause == "view") {
    const auto each = [&](Bytes bytes) {
      return format_size(bytes / std::max<Bytes>(1, static_cast<Bytes>(clue.count)));
    };
    return absl::StrFormat(
        "%s keeps views, which use %s of each %s that they keep alive. Add .clone() to what goes into it.",
        keeper_of(clue), each(clue.used_bytes), each(clue.bytes));
  }
  if (clue.cause == "cycle") {
    return "Tensors wait for the garbage collector, in reference cycles through " + keeper_of(clue) +
           ". Break the cycle, as with a weakref, or call gc.collect() now and then.";
  }
  if (clue.cause == "library_cache") {
    return absl::StrFormat(
        "The model has had inputs of %d shapes, and the convolutions' library keeps a kernel for each. "
        "Pad them to a few shapes, or set ONEDNN_PRIMITIVE_CACHE_CAPACITY and LRU_CACHE_CAPACITY to a small number, "
        "such as 16.",
        clue.count);
  }
  if (has_ended) return keeper_of(clue) + " kept it.";
  return keeper_of(clue) +
         " keeps more with each step. Keep only what you need, such as .item(), or empty it now and then.";
}

}  // namespace

Bytes bytes_per_step(const std::vector<Leak>& leaks) {
  Bytes rate = 0;
  for (const Leak& leak : leaks) rate += leak.last_step == 0 ? leak.bytes_per_step : 0;
  return rate;
}

std::optional<Outlook> outlook_of(const std::vector<Limit>& limits,
                                  const std::function<Bytes(const Limit&)>& rate_against) {
  std::optional<Outlook> soonest;
  for (const Limit& limit : limits) {
    const Bytes rate = rate_against(limit);
    if (!limit.spare_bytes || rate <= 0) continue;
    const auto steps = static_cast<std::uint64_t>(*limit.spare_bytes / rate);
    if (!soonest || steps < soonest->steps) soonest = {steps, limit};
  }
  return soonest;
}

std::vector<WholeLeak> whole_leaks(const std::vector<Leak>& leaks, const std::vector<Clue>& clues) {
  std::vector<WholeLeak> wholes;
  std::map<std::string, std::size_t> places;
  for (const Leak& leak : leaks) {
    const Clue* clue = leak.clue != 0 && leak.clue <= clues.size() ? &clues[leak.clue - 1] : nullptr;
    const std::string bond = bond_of(leak, clue);
    const std::size_t place = bond.empty() ? wholes.size() : places.try_emplace(bond, wholes.size()).first->second;
    if (place == wholes.size()) wholes.push_back({.sum = {}, .clue = clue});
    add_part(wholes[place], leak);
  }
  const auto rate = [](const WholeLeak& whole) { return whole.sum.bytes_per_step; };
  if (!wholes.empty()) std::swap(wholes.front(), *std::ranges::max_element(wholes, {}, rate));
  return wholes;
}

std::string keeper_of(const Clue& clue) {
  return "`" + clue.name + (clue.place.empty() ? "`" : "` (" + clue.place + ")");
}

std::string describe_leak(const WholeLeak& whole, const std::optional<Outlook>& outlook) {
  const Leak& leak = whole.sum;
  const std::string rate = format_size(leak.bytes_per_step), all = format_size(leak.bytes);
  std::string text = leak.last_step == 0
                         ? absl::StrFormat("%s has grown by %s a step since step %d, %s in all.", what_leaks(whole),
                                           rate, leak.first_step, all)
                         : absl::StrFormat("%s grew by %s a step from step %d to %d, %s in all, and then stopped.",
                                           what_leaks(whole), rate, leak.first_step, leak.last_step, all);
  if (outlook) {
    absl::StrAppendFormat(&text, " %s left until %s.",
                          outlook->steps == 0 ? "No step is" : "About " + counted(outlook->steps, "step"),
                          describe(outlook->limit));
  }
  return whole.clue == nullptr ? text : text + " " + why_it_leaks(*whole.clue, leak.last_step != 0);
}

std::string describe_pressure(double retries, double failures) {
  return absl::StrFormat("%.0f allocation %s and %.0f out-of-memory error%s", retries,
                         retries == 1 ? "retry" : "retries", failures, failures == 1 ? "" : "s");
}

}  // namespace layermem::model
