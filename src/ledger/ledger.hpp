// The replay engine: a pure function from events to figures, for the running job and for the reader of a dead one.
#pragma once

#include "journal/packing.hpp"
#include "ledger/block_history.hpp"
#include "ledger/metadata_reader.hpp"
#include "ledger/step_keeper.hpp"
#include "support/variables.hpp"

#include <optional>

namespace layermem::ledger {

/// What a ledger needs, beside its figures, to take more events.
struct Progress {
  StoredBlockTable blocks;
  StoredTally tally;
  std::string metadata;  // the start of metadata whose end has not come
  bool split = false;
  std::vector<SpaceId> spaces_with_framework;
  std::optional<ThreadId> failing_thread;
  std::optional<Bytes> refused;
  SiteTable sites;
  Births births;
  StoredKeeper keeper;
  MetadataReader::Libraries libraries;
};
void fields(Progress& v, auto&& f) {
  f(1, v.blocks), f(2, v.tally), f(3, v.metadata), f(4, v.split), f(5, v.spaces_with_framework), f(6, v.failing_thread),
      f(7, v.refused), f(8, v.sites), f(9, v.births), f(10, v.keeper), f(11, v.libraries);
}

/// Some of the events of one turn of the journal.
struct StoredEvents {
  std::vector<journal::Event> events;
  bool ends_turn = false;
};
void fields(StoredEvents& v, auto&& f) { f(1, v.events), f(2, v.ends_turn); }

/// A ledger as a profile stores it.
struct SavedState {
  RankFigures figures;
  std::vector<KeptStep> steps;        // the first, each space's peak's, the latest, and one that is under way
  std::optional<Progress> progress;   // absent once the run has stopped
  std::vector<StoredParts> parts{};   // the live blocks, which belong to the progress
  std::vector<StoredEvents> turns{};  // what has happened since all the above
};
void fields(SavedState& v, auto&& f) { f(1, v.figures), f(2, v.steps), f(3, v.progress), f(4, v.parts), f(5, v.turns); }

class Ledger {
 public:
  /// `about` gives the figures that no event does, such as the program and the host.
  explicit Ledger(RankFigures about = {}, std::uint64_t most_blocks = default_most_blocks,
                  std::uint64_t most_kept_changes = default_most_kept_changes);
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
  [[nodiscard]] RankFigures figures();
  [[nodiscard]] const std::vector<KeptStep>& kept_steps();
  /// With no parts; those come from `blocks`.
  [[nodiscard]] SavedState state();
  /// The same without the lists of live blocks, which whoever continues it makes anew.
  [[nodiscard]] SavedState state_to_continue();
  /// About how much of a saved state its blocks, sites, layers and unfinished step take.
  [[nodiscard]] std::uint64_t bulk_bytes() const;
  using BlockVisitor = absl::FunctionRef<void(Address, const BlockPart& first_part, std::uint64_t step)>;
  /// Those of frameworks that are live.
  void for_each_block(bool only_leaked, BlockVisitor visit);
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
    return blocks_.calls().owner(ThreadId{event.stamp.subject}, journal::is_of_openmp_worker(event));
  }
  bool take(const journal::Event& event, journal::Events later);
  bool take_segment(const journal::Event& event);
  bool take_link(const journal::Event& event);
  void take_charge(const journal::Event& event, Bytes bytes);
  void take_failure(const journal::Event& event, journal::Events later);
  bool take_measure(const journal::Event& event);
  [[gnu::noinline]] void narrow(const std::string& why);
  Change take_edge(const journal::Event& event, Change::Kind kind);
  BlockLister lister() { return {blocks_, tally_, sites_, births_}; }

  void begin_batch();
  void log_batch(bool is_last);
  void close_batch();
  void end_step(const journal::Event& event);
  void keep_latest_step();

  Tally tally_;
  BlockTable blocks_;
  StepKeeper keeper_;
  MetadataReader metadata_;
  Payloads payloads_;
  SiteTable sites_;
  Births births_;
  BlockHistory history_;
  bool split_ = false;                      // whether a part of this step has been settled
  std::optional<ThreadId> failing_thread_;  // until it enters a call; 0 if it works for another
  std::optional<Bytes> refused_;            // the size that failed last, until then or the end of the step
  // The changes of the last batch stay until the next begins, so the latest step is packed only if somebody asks.
  bool closed_ = true;
  bool latest_is_unpacked_ = false;
  Time latest_ended_ns_ = 0;
  std::size_t failures_to_come_ = 0;  // among the events being settled
  bool had_too_many_blocks_ = false, had_too_many_calls_ = false;
  std::string narrowed_;
};

}  // namespace layermem::ledger
