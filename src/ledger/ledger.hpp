// The replay engine: a pure function from events to figures, for the running job and for the reader of a dead one.
#pragma once

#include "journal/event.hpp"
#include "ledger/block_table.hpp"
#include "ledger/kept_step.hpp"
#include "ledger/tally.hpp"
#include "support/variables.hpp"

#include <optional>

namespace layermem::ledger {

inline constexpr std::uint64_t largest_block = std::uint64_t{1} << 48U;

constexpr bool is_sound(Address address, std::uint64_t bytes) {
  return bytes <= largest_block && address + bytes >= address;
}

/// What a ledger needs, beside its figures, to take more events.
struct Progress {
  StoredBlockTable blocks;
  StoredTally tally;
  std::string metadata;  // the start of metadata whose end has not come
  bool split = false;
  std::vector<SpaceId> spaces_with_framework;
  std::optional<ThreadId> failing_thread;
  std::optional<Bytes> refused;
};
inline auto fields(Progress& v) {
  return std::tie(v.blocks, v.tally, v.metadata, v.split, v.spaces_with_framework, v.failing_thread, v.refused);
}

/// Some of the events of one turn of the journal.
struct StoredEvents {
  std::vector<journal::Event> events;
  bool ends_turn = false;
};
inline auto fields(StoredEvents& v) { return std::tie(v.events, v.ends_turn); }

/// A ledger as a profile stores it.
struct SavedState {
  RankFigures figures;
  std::vector<KeptStep> steps;        // the first, each space's peak's, the latest, and one that is under way
  std::optional<Progress> progress;   // absent once the run has stopped
  std::vector<StoredParts> parts{};   // the live blocks, which belong to the progress
  std::vector<StoredEvents> turns{};  // what has happened since all the above
};
inline auto fields(SavedState& v) { return std::tie(v.figures, v.steps, v.progress, v.parts, v.turns); }

class Ledger {
 public:
  /// `about` gives the figures that no event does, such as the program and the host.
  explicit Ledger(RankFigures about = {}, std::uint64_t most_blocks = default_most_blocks) : blocks_(most_blocks) {
    tally_.rank() = std::move(about);
  }
  /// Throws Error if the saved state has no progress, or contradicts itself.
  explicit Ledger(SavedState state);

  /// Why events may end in the middle of a step.
  enum class Cut : std::uint8_t {
    journal_full,  // more of the step will follow
    end,           // these are the last
  };

  /// Settles each step that ends in `events`, and then whatever follows the last of them.
  void settle(journal::Events events, Cut cut);
  /// Takes metadata that holds from before the first event.
  void prepare(journal::Events metadata);
  /// Every space lists every layer, by id.
  [[nodiscard]] RankFigures figures() const;
  [[nodiscard]] const std::vector<KeptStep>& kept_steps();
  /// With no parts; those come from `blocks`.
  [[nodiscard]] SavedState state();
  BlockTable& blocks() { return blocks_; }
  [[nodiscard]] const Tally& tally() const { return tally_; }
  WindowTally& windows() { return tally_.windows(); }
  /// Why events are being left out; empty until they are.
  [[nodiscard]] const std::string& narrowed() const { return narrowed_; }

 private:
  void take(journal::Events events);
  std::uint64_t take_common(journal::Events events);
  bool take_enter(const journal::Event& event);
  std::uint64_t take_blocks(journal::Events events);
  [[nodiscard, gnu::always_inline]] CallSlot owner_of(const journal::Event& event) const {
    return blocks_.calls().owner(event.stamp.subject, event.stamp.detail != 0);
  }
  bool take(const journal::Event& event, journal::Events later);
  bool take_metadata(const journal::Event& event);
  void take_charge(const journal::Event& event, Bytes bytes);
  void take_failure(const journal::Event& event, Bytes bytes, journal::Events later);
  bool take_fact(journal::FactMetadata fact);
  bool take_measure(const journal::Event& event);
  static Change edge_of(const journal::Event& event, Change::Kind kind);
  bool add_notice(std::string text);
  [[gnu::noinline]] void narrow(const std::string& why);
  bool first_framework_in(SpaceId space);
  void begin_batch();
  void close_batch();
  void end_step(const journal::Event& event);
  [[nodiscard]] bool has_peak(std::uint64_t step) const;
  void keep_step(std::uint64_t step);
  void keep_latest_step();

  Tally tally_;
  BlockTable blocks_;
  std::vector<KeptStep> kept_;
  std::string metadata_;
  Payloads payloads_;
  bool split_ = false;  // whether a part of this step has been settled
  std::vector<SpaceId> spaces_with_framework_;
  std::optional<ThreadId> failing_thread_;  // until it enters a call; 0 if it works for another
  std::optional<Bytes> refused_;            // the size that failed last, until then or the end of the step
  // The changes of the last batch stay until the next begins, so the latest step is packed only if somebody asks.
  bool closed_ = true;
  bool latest_is_unpacked_ = false;
  std::vector<Change> start_of_batch_;
  std::size_t failures_to_come_ = 0;  // among the events being settled
  bool had_too_many_blocks_ = false, had_too_many_calls_ = false;
  std::string narrowed_;
};

}  // namespace layermem::ledger
