// All that a report says. Every format and API takes its judgements from here, so they cannot disagree.
#pragma once

#include "analysis/merged.hpp"
#include "analysis/windows.hpp"

namespace layermem::analysis {

/// A node's ranks, summed, in host memory. Ranks peak at different moments, and each counts the pages that it shares,
/// so sums are upper bounds.
struct Node {
  std::string host;
  std::vector<int> ranks;
  Bytes peak_bytes = 0, live_bytes = 0;
  std::optional<Bytes> most_charged_bytes = 0, last_charged_bytes = 0;  // nothing unless every rank has a reading
  std::optional<Limit> limit;  // the lowest that all of them count against, with the highest use that any read
};

/// In the order of their lowest ranks.
std::vector<Node> nodes_of(const Merged& merged);

struct Note {
  std::string label, sentence;
  bool is_minor = false;  // the default report leaves it out
};

/// A first thing to try where no change can be replayed. It has no role if it is about a finding.
struct Hint {
  std::optional<Role> role;
  std::string label, message;
};

/// It points into `merged`.
struct Summary {
  /// The planner finds `changes`.
  explicit Summary(const Merged& ranks, AdviceList changes = {});
  Summary(const Summary&) = delete;
  Summary& operator=(const Summary&) = delete;

  const Merged& merged;
  Spaces joined;                           // only where each rank has one GPU: the spaces, with those as one
  std::vector<const SpaceAcross*> spaces;  // those that are worth showing, the highest peak first
  std::vector<Finding> findings;
  /// The blocks of the leaks that share their rank and space with the first leak.
  std::optional<BlockLists> leaked;
  AdviceList advice;
  std::vector<Hint> hints;  // on the first space
  /// The ranks that are missing, dead or still running, and the files that were left out.
  std::vector<std::string> warnings;
  /// What else the reader must know to trust the figures.
  std::vector<Note> notes;
  std::vector<const RankFigures*> deaths;  // in order
  std::vector<Node> nodes;
  std::vector<WindowAcross> windows;
  std::vector<model::WindowEnergy> energy;
};

// Its parts, from findings.cpp, hints.cpp, notes.cpp and silent_pools.cpp.

std::vector<Finding> findings_of(const Merged& merged, std::span<const SpaceAcross* const> spaces);
/// Whether its message says what to change.
bool names_a_cause(const Finding& finding);
/// Where there is advice, only one on a finding that comes before it.
std::vector<Hint> hints_on(const SpaceFigures& space, std::span<const Finding> findings, const AdviceList& advice = {});
std::vector<std::string> warnings_of(const Merged& merged);
/// At most one, for the first space whose layers seem to use a pool that reports nothing.
std::vector<std::string> silent_pool_warnings(const Merged& merged);
std::vector<Note> notes_of(const Merged& merged, std::span<const SpaceAcross* const> spaces);

}  // namespace layermem::analysis
