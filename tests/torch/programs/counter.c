/* An independent count of PyTorch's CPU memory: libc10's calls of posix_memalign, and their frees. Preload it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>

void* __libc_memalign(size_t alignment, size_t bytes); /* NOLINT */
void __libc_free(void* address);                       /* NOLINT */

enum { buckets = 1 << 14, width = 16 };
static struct {
  void* address;
  size_t bytes;
} blocks[buckets][width];
static size_t live, peak, overflows;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* Puts `address` in the place of `old` in the bucket of `key`. */
static int replace(void* key, void* old, void* address, size_t bytes) {
  const size_t bucket = (size_t)key * 0x9e3779b97f4a7c15U >> 50U;
  int found = 0;
  pthread_mutex_lock(&mutex);
  for (int i = 0; i < width && !found; ++i) {
    found = blocks[bucket][i].address == old;
    if (!found) continue;
    live += bytes - blocks[bucket][i].bytes;
    blocks[bucket][i].address = address;
    blocks[bucket][i].bytes = bytes;
  }
  if (live > peak) peak = live;
  pthread_mutex_unlock(&mutex);
  return found;
}

int posix_memalign(void** result, size_t alignment, size_t bytes) {
  Dl_info caller;
  *result = __libc_memalign(alignment, bytes);
  if (*result == NULL) return ENOMEM;
  if (dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libc10.so")) {
    overflows += !replace(*result, NULL, *result, bytes);
  }
  return 0;
}

void free(void* address) {
  if (address != NULL) replace(address, address, NULL, 0);
  __libc_free(address);
}

/* 0 if it has lost count. */
size_t counter_peak(void) { return overflows == 0 ? peak : 0; }
size_t counter_live(void) { return live; }
void counter_reset_peak(void) { peak = live; }
