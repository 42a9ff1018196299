/* An allocator with no malloc_usable_size, whose blocks have a header that would mislead glibc's. */
#include <stddef.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

static _Alignas(64) char heap[64 << 20];
static size_t used;

EXPORTED void* memalign(size_t alignment, size_t bytes) {
  if (alignment > 64 || bytes > sizeof heap - used - 128) return NULL;
  char* block = heap + used + 64;
  used += (bytes + 127) & ~(size_t)63;
  memset(block - 64, 0x55, 64);
  return block;
}

EXPORTED int posix_memalign(void** block, size_t alignment, size_t bytes) {
  return (*block = memalign(alignment, bytes)) == NULL;
}
EXPORTED void* malloc(size_t bytes) { return memalign(16, bytes); }
EXPORTED void* calloc(size_t count, size_t size) { return malloc(count * size); }
EXPORTED void free(void* block) { (void)block; }

EXPORTED void* realloc(void* block, size_t bytes) {
  void* moved = malloc(bytes);
  return block == NULL || moved == NULL ? moved : memmove(moved, block, bytes);
}
