/* Knows nothing of layermem. Makes seeded random calls of the malloc family, and prints the peak that it counted. */
#define _GNU_SOURCE
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

enum { slots = 500 };
static void* blocks[slots];
static size_t sizes[slots];

static void* allocate(int how, size_t bytes) {
  void* block = NULL;
  if (how == 0) return calloc(bytes / 64, 64);
  if (how == 1) return aligned_alloc(64, bytes);
  if (how == 2) return memalign(256, bytes);
  if (how == 3) return posix_memalign(&block, 128, bytes) == 0 ? block : NULL;
  return malloc(bytes);
}

int main(int argc, char** argv) {
  unsigned seed = argc > 1 ? (unsigned)strtoul(argv[1], NULL, 10) : 1;
  size_t live = 0, peak = 0;
  for (int i = 0; i < 200000; ++i) {
    const int slot = rand_r(&seed) % slots, how = rand_r(&seed) % 8;
    const size_t bytes = (size_t)64 * (1 + rand_r(&seed) % (1 << rand_r(&seed) % 13));
    if (how < 6) free(blocks[slot]);
    blocks[slot] = how < 6 ? allocate(how, bytes) : realloc(blocks[slot], bytes);
    live += bytes - sizes[slot];
    sizes[slot] = bytes;
    if (live > peak) peak = live;
  }
  for (int slot = 0; slot < slots; ++slot) free(blocks[slot]);
  printf("%zu\n", peak);
  return 0;
}
