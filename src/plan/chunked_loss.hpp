// The last linear layer and its cross entropy, computed in chunks of rows that are each a checkpoint.
#pragma once

#include "plan/schedule.hpp"

namespace layermem::planning {

/// One forward of the head, with its loss and their backward.
struct LossPass {
  std::size_t head = 0;              // a call
  std::size_t logits = 0, wide = 0;  // lives: the head's output, and the log-softmax of it
  Schedule::Node first_node{};       // of the backward
  Tick end = 0;                      // of the head's backward
  Bytes weight_gradient = 0, input_gradient = 0;
};

struct Losses {
  std::vector<LossPass> passes{};
  std::string why_none{};
};

Losses losses_of(const Schedule& schedule);

/// The head, and then the layers that it runs inside. None of them can have a checkpoint beside the chunks'.
std::vector<LayerId> around_head(const Schedule& schedule, const Losses& losses);

/// Beyond so many, the sums of the head's gradient need more than a chunk does.
int useful_chunks(const Schedule& schedule, const Losses& losses);

void chunk_loss(Schedule& schedule, const Losses& losses, int chunks);

}  // namespace layermem::planning
