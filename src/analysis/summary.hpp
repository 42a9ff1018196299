// All that a report says. Every format and API takes its judgements from here, so they cannot disagree.
#pragma once

#include "analysis/nodes.hpp"
#include "analysis/windows.hpp"
#include "model/energy.hpp"

namespace layermem::analysis {

struct Note {
  std::string label, sentence;
};

/// A first thing to try. It has no role if it is about a leak.
struct Advice {
  std::optional<Role> role;
  std::string label, message;
};

/// It points into `merged`.
struct Summary {
  explicit Summary(const Merged& ranks);
  Summary(const Summary&) = delete;
  Summary& operator=(const Summary&) = delete;

  const Merged& merged;
  Spaces joined;                           // only where each rank has one GPU: the spaces, with those as one
  std::vector<const SpaceAcross*> spaces;  // those that are worth showing, the highest peak first
  std::vector<Finding> findings;
  std::vector<Advice> advice;  // on the first space
  /// The ranks that are missing, dead or still running, and the files that were left out.
  std::vector<std::string> warnings;
  /// What else the reader must know to trust the figures.
  std::vector<Note> notes;
  std::vector<const RankFigures*> deaths;  // in order
  std::vector<Node> nodes;
  std::vector<WindowAcross> windows;
  std::vector<model::WindowEnergy> energy;
};

// Its parts, from findings.cpp, advice.cpp and notes.cpp.

std::vector<Finding> findings_of(const Merged& merged, std::span<const SpaceAcross* const> spaces);
std::vector<Advice> advice_on(const SpaceFigures& space, std::span<const Finding> findings);
std::vector<std::string> warnings_of(const Merged& merged);
std::vector<Note> notes_of(const Merged& merged, std::span<const SpaceAcross* const> spaces);

}  // namespace layermem::analysis
