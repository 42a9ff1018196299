#include "recorder/code_sites.hpp"

#include "profile/format.hpp"
#include "recorder/mapped_code.hpp"
#include "recorder/recorder.hpp"

#include <optional>

namespace layermem::recorder {
namespace {

using journal::site_bits;
using Word = std::atomic<std::uint64_t>;

constexpr std::uint64_t site_mask = (1U << site_bits) - 1;

constinit Word site_count = 0, library_count = 0;

std::uint32_t next_id(Word& count) { return std::min<std::uint64_t>(++count, most_sites + 1); }

/// The same hash gives the same id, until tens of thousands of others have pushed it out.
std::uint32_t id_of(std::uint64_t hash, Word& count) {
  static constinit std::array<std::array<Word, 8>, 8192> ids{};
  auto& set = ids[hash % ids.size()];
  Word* place = &set[(hash >> site_bits) % set.size()];
  for (Word& each : set) {
    const std::uint64_t word = each.load();
    if (word == 0) place = &each;
    if (word != 0 && (word ^ hash) <= site_mask) return word & site_mask;
  }
  const std::uint32_t id = next_id(count);
  place->store((hash & ~site_mask) | id);
  return id;
}

/// A mapping of code. `text_bytes` is 0 if it is no library's.
struct CodeRange {
  std::uint64_t begin = 0, end = 0, bias = 0, id = 0, text_bytes = 0;
};

/// Those of this recording, so that the kernel is asked once for each. The oldest make way.
class KnownRanges {
 public:
  [[nodiscard]] std::optional<CodeRange> find(std::uintptr_t address) const {
    for (const Slot& slot : slots_) {
      const std::uint64_t serial = slot.serial;
      if (serial == 0 || serial == busy) continue;
      const CodeRange range{slot.begin, slot.end, slot.bias, slot.id, slot.text_bytes};
      if (range.begin <= address && address < range.end && slot.serial == serial) return range;
    }
    return std::nullopt;
  }

  void add(const CodeRange& range) {
    const std::uint64_t serial = ++count_;
    Slot& slot = slots_[serial % slots_.size()];
    if (slot.serial.exchange(busy) == busy) return;
    slot.begin = range.begin;
    slot.end = range.end;
    slot.bias = range.bias;
    slot.id = range.id;
    slot.text_bytes = range.text_bytes;
    slot.serial = serial;
  }

  /// A busy slot stays, because its writer is running its code.
  void clear() {
    for (Slot& slot : slots_) {
      if (std::uint64_t serial = slot.serial; serial != 0 && serial != busy) {
        slot.serial.compare_exchange_strong(serial, 0);
      }
    }
  }

 private:
  static constexpr std::uint64_t busy = UINT64_MAX;
  struct Slot {
    Word serial, begin, end, bias, id, text_bytes;
  };
  std::array<Slot, 256> slots_{};
  Word count_ = 0;
};

constinit KnownRanges known_ranges;
constinit Word times_forgotten = 0;

void clear_known() {
  known_ranges.clear();
  for (auto& set : known_callers) {
    for (Word& word : set) {
      if (word.load(std::memory_order_relaxed) != 0) word = 0;
    }
  }
}

bool append_definition(const journal::Event& event, bool may_wait) {
  return (may_wait ? Recorder::instance().append(event) : gate.ring.try_append(event)) != 0;
}

/// Nothing if the journal has no room for it.
std::optional<CodeRange> define_library(std::uintptr_t address, bool may_wait) {
  const MappedCode code(address);
  if (code.path.empty()) return CodeRange{code.begin, code.end};
  std::array<char, journal::most_library_bytes> text{};
  std::size_t size = code.build_id.text().copy(text.data(), text.size());
  text[size++] = ' ';
  size += code.path.copy(&text[size], text.size() - size);
  const std::uint32_t id = id_of(profile::hash({text.data(), size}), library_count);
  if (id > most_sites) return CodeRange{code.begin, code.end};
  for (std::size_t part = 0; part * journal::text_bytes < size; ++part) {
    journal::Event event{.stamp = {id, journal::Kind::library, 0, static_cast<std::uint8_t>(part)}};
    std::memcpy(static_cast<void*>(&event), &text[part * journal::text_bytes], journal::text_bytes);
    if (!append_definition(event, may_wait)) return std::nullopt;
  }
  return CodeRange{code.begin, code.end, code.bias, id, size};
}

std::optional<std::uint32_t> define_code_site(std::uintptr_t call, bool may_wait) {
  std::optional<CodeRange> range = known_ranges.find(call);
  if (!range) {
    if (range = define_library(call, may_wait); !range) return std::nullopt;
    known_ranges.add(*range);
  }
  if (range->text_bytes == 0) return 0;
  journal::Event event{call - range->bias, range->text_bytes << 32U | range->id, {0, journal::Kind::code_site}};
  event.stamp.subject = id_of(profile::hash({reinterpret_cast<const char*>(&event), journal::text_bytes}), site_count);
  return append_definition(event, may_wait) ? std::optional(event.stamp.subject) : std::nullopt;
}

}  // namespace

SiteId new_site_id() { return SiteId{next_id(site_count)}; }

std::uint32_t site_of_code_slowly(std::uintptr_t caller, bool may_wait) {
  if (!wants_sites() || caller == 0) return 0;
  auto& set = known_callers[caller % known_callers.size()];
  const std::uint64_t tag = caller >> caller_set_bits << site_bits;
  Word* place = nullptr;
  for (Word& each : set) {
    const std::uint64_t word = each.load(std::memory_order_acquire);
    if ((word ^ tag) <= site_mask) return word & site_mask;
    if (word == 0 && place == nullptr) place = &each;
  }
  if (gate.ring.is_full() && (!may_wait || gate.ring.has_stalled())) return 0;

  std::optional<std::uint32_t> site;
  with_cancel_deferred([&]() noexcept {
    const RecorderWork own;
    const std::uint64_t forgotten = times_forgotten;
    site = define_code_site(caller - 1, may_wait);
    if (site) (place != nullptr ? *place : set[gate.ring.head() % set.size()]) = tag | *site;
    if (times_forgotten != forgotten) clear_known();  // its events may be in the last recording
  });
  return site.value_or(0);
}

void forget_callers() {
  ++times_forgotten;
  clear_known();
}

}  // namespace layermem::recorder
