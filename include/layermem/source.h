/* For sources that watch the system's allocator (malloc, mmap, a GPU driver), below any framework's.
 * Where layermem_on_alloc names the same memory, that report sets the block's size and lifetime. */
#ifndef LAYERMEM_SOURCE_H
#define LAYERMEM_SOURCE_H

#include <layermem/layermem.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The smallest block that the user wants followed: LAYERMEM_MIN_BLOCK, else 1 KiB. */
LAYERMEM_API size_t layermem_min_block(void);
/* Lists a source in this and every later profile of the process. */
LAYERMEM_API void layermem_add_source(layermem_space space, const char* name, size_t min_block);
/* The same for the allocator that calls layermem_on_alloc in this space, which is otherwise listed as "api". */
LAYERMEM_API void layermem_add_framework_source(layermem_space space, const char* name);

LAYERMEM_API void layermem_on_system_alloc(layermem_space space, const void* address, size_t bytes);
LAYERMEM_API void layermem_on_system_free(layermem_space space, const void* address);
/* Frees whatever system blocks, or parts of them, lie in the range. */
LAYERMEM_API void layermem_on_system_unmap(layermem_space space, const void* address, size_t bytes);
/* Takes back the latest free or unmap of `address`, because the call that it announced failed. If that has been
 * settled already, the block is recorded anew with `bytes`. */
LAYERMEM_API void layermem_undo_system_free(layermem_space space, const void* address, size_t bytes);

/* What the operating system or driver charges the process at this moment. The host's is read by layermem. */
LAYERMEM_API void layermem_on_charge(layermem_space space, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
