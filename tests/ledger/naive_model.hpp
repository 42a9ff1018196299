// A program's figures, worked out straight from docs/reference/accounting.md: for every moment and
// every byte, from the whole history. It shares no code with the ledger.
#pragma once

#include "ledger/random_program.hpp"

namespace layermem::test {

/// The host's figures if the process died after `program`.
RankFigures naive_figures(const Program& program);

/// What must agree wherever the journal filled.
void expect_same_totals(const RankFigures& actual, const RankFigures& expected);
void expect_same_figures(const RankFigures& actual, const RankFigures& expected);

}  // namespace layermem::test
