// The data of the HTML report, which the scripts in page/ draw. It is no promised format. All text in it is printable.
#pragma once

#include "render/json/json.hpp"

namespace layermem::render {

/// One rank's memory in one space: its layers, kept steps and trend. Each step has about `most_shifts` at most.
Json data_of_view(const Summary& summary, int rank, const SpaceFigures& space, std::size_t most_shifts);

/// Each rank's peak and shards, and the most that each layer held on it in about `most_cells` at most.
Json data_of_ranks(const analysis::Merged& merged, const analysis::SpaceAcross& space, std::size_t most_cells);

}  // namespace layermem::render
