/* For adapters that can say why memory is alive. docs/reference/findings.md says what a report makes of it. */
#ifndef LAYERMEM_CLUES_H
#define LAYERMEM_CLUES_H

#include <layermem/layermem.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Returns 1 if the step that has just ended has shown a new leak. That is the time to look for its keeper, and it
 * comes at most four times for each space. `untracked_bytes` gets the part of the growth that is in no block. */
LAYERMEM_API int layermem_take_new_leak(size_t* untracked_bytes);

typedef struct layermem_block {
  const void* address;
  size_t bytes;
  uint64_t step; /* that made it */
  uint32_t layer;
  layermem_role role;
} layermem_block;

/* Copies up to `capacity` of the framework's live blocks that have `least_bytes`, and returns how many it has copied.
 * With `only_leaked`, they are those that a leak has made. */
LAYERMEM_API size_t layermem_live_blocks(layermem_block* blocks, size_t capacity, size_t least_bytes, int only_leaked);

/* Whatever is not known is NULL or 0. */
typedef struct layermem_clue {
  size_t size; /* sizeof(layermem_clue) */
  const char*
      topic; /* "leak", "failure", "unused", "mapped_file", "idle_checkpointing"; or one of the adapter's for plans */
  const char* cause; /* such as "graph", "view", "container" or "cycle" */
  const char* name;  /* of the keeper, as in the user's code */
  const char* place; /* where that name is, such as "train.py" */
  layermem_space space;
  const void* address; /* of one of the blocks, for its site */
  size_t bytes;
  size_t used_bytes; /* of `bytes`, by views */
  size_t count;      /* of tensors */
  /* For a leak: the layers whose growth it explains, and whether it explains that of untracked memory. */
  const uint32_t* layers;
  size_t layer_count;
  int explains_untracked;
} layermem_clue;

/* It replaces one with the same topic, name, place and space. A recording keeps 64. */
LAYERMEM_API void layermem_add_clue(const layermem_clue* clue);

/* Counts the private memory of a child process, such as a loader's worker, until it ends. Up to 64 at a time. Its
 * growth in the first `start_seconds` is no leak. */
LAYERMEM_API void layermem_add_child(int pid, unsigned start_seconds);

#ifdef __cplusplus
}
#endif

#endif
