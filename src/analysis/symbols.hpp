// Gives native sites their functions, from the libraries as they are on this machine. A site whose library is stripped,
// gone or rebuilt stays as it is. Each address is looked up once in a process.
#pragma once

#include <layermem/figures.hpp>

#include <span>

namespace layermem::analysis {

/// Each call reads the libraries of its new addresses, so many sites are best named together.
void name_functions(std::span<Provenance* const> sites);
void name_functions(Provenance& made);
/// Also joins the entries of each list that then differ only in their address.
void name_functions(RankFigures& rank);

}  // namespace layermem::analysis
