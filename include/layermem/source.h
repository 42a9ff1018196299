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
/* Returns 1 if a source of that name is listed for the space, else 0. */
LAYERMEM_API int layermem_has_source(layermem_space space, const char* name);

LAYERMEM_API void layermem_on_system_alloc(layermem_space space, const void* address, size_t bytes);
LAYERMEM_API void layermem_on_system_free(layermem_space space, const void* address);
/* layermem_on_system_alloc for a mapping. Collectors map and unmap while other threads are parked, so this and the next
 * neither allocate nor wait, unless the journal's spare slots are full too. */
LAYERMEM_API void layermem_on_system_map(layermem_space space, const void* address, size_t bytes);
/* These two give the block a site, unless the thread has set one. `caller` is the allocator's return address.
 * With a NULL `address` they report a request that failed. */
LAYERMEM_API void layermem_on_system_alloc_from(layermem_space space, const void* address, size_t bytes,
                                                const void* caller);
LAYERMEM_API void layermem_on_system_map_from(layermem_space space, const void* address, size_t bytes,
                                              const void* caller);
/* A library has been unloaded, so its addresses may come to be another's. It neither allocates nor waits. */
LAYERMEM_API void layermem_on_unload(void);
/* Frees whatever system blocks, or parts of them, lie in the range. */
LAYERMEM_API void layermem_on_system_unmap(layermem_space space, const void* address, size_t bytes);
/* Takes back the latest free or unmap of `address`, because the call that it announced failed. If that has been
 * settled already, the block is recorded anew with `bytes`. */
LAYERMEM_API void layermem_undo_system_free(layermem_space space, const void* address, size_t bytes);
/* Frees a block that was part of a request that has failed. It is left out of this step's figures. */
LAYERMEM_API void layermem_undo_system_alloc(layermem_space space, const void* address);
/* The same bytes are now at another address, and keep their owner and role. */
LAYERMEM_API void layermem_on_system_move(layermem_space space, const void* from, const void* to);

/* What the operating system or driver charges the process at this moment. The host's is read by layermem. */
LAYERMEM_API void layermem_on_charge(layermem_space space, size_t bytes);
/* The same, where the driver has pools of its own that report no segments: `cached` of `bytes` lie unused in those. */
LAYERMEM_API void layermem_on_pooled_charge(layermem_space space, size_t bytes, size_t cached);
/* The most that a device can be charged. The host's limits are read by layermem. */
LAYERMEM_API void layermem_on_capacity(layermem_space space, size_t bytes);
/* The most that the space's allocator allows itself in segments. With 0, it has no such cap. */
LAYERMEM_API void layermem_on_allocator_cap(layermem_space space, size_t bytes);

enum {
  LAYERMEM_SEGMENT_EXPANDABLE = 1, /* pages of a range that grows, so it joins its neighbours */
  LAYERMEM_SEGMENT_SMALL = 2,      /* it serves only small requests */
  LAYERMEM_SEGMENT_ADOPTED = 4     /* it is older than the recording, and so are the blocks that are reported next */
};
/* layermem_on_segment_alloc for a segment that serves only one stream, and one private pool. The allocator numbers
 * both. Stream 0 is the default one, and the highest is 32,767. Pool 0 is the one that is not private. */
LAYERMEM_API void layermem_on_segment_alloc_for(layermem_space space, const void* address, size_t bytes,
                                                uint32_t stream, uint32_t pool, unsigned flags);
/* Says that PyTorch's caching allocator serves the space, so that plans can replay it. `settings` is as in
 * PYTORCH_ALLOC_CONF. A recording keeps the latest. */
LAYERMEM_API void layermem_on_allocator_settings(layermem_space space, const char* settings);

/* A figure of an allocator's own, such as "rounding_bytes". A recording keeps the highest value of each name. The
 * totals "retries" and "out_of_memory_events" also give each window's counts. */
LAYERMEM_API void layermem_on_allocator_figure(layermem_space space, const char* name, size_t value);

/* Says that the process has a context on a GPU. Its model names the target. Its UUID, as 8-4-4-4-12 digits, finds it in
 * NVML. Either may be NULL. */
LAYERMEM_API void layermem_add_device(layermem_space space, const char* model, const char* uuid);

/* The process is about to end with this status and without its exit handlers. A signal handler may call it. */
LAYERMEM_API void layermem_on_immediate_exit(int status);

/* Writes `layermem: text` to standard error, unless the job has closed that. It raises no signal. */
LAYERMEM_API void layermem_warn(const char* text);

/* Clang's -Wthread-safety checks these. */
#ifdef __clang__
#define LAYERMEM_LOCK_RULE(rule) __attribute__((rule))
#else
#define LAYERMEM_LOCK_RULE(rule)
#endif
#define LAYERMEM_GUARDED_BY(mutex) LAYERMEM_LOCK_RULE(guarded_by(mutex))
#define LAYERMEM_REQUIRES(mutex) LAYERMEM_LOCK_RULE(requires_capability(mutex))

/* For a source's own tables. All zeros is unlocked. No wait for it is without end: if its holder has stalled,
 * layermem_lock counts a lost event and returns -1, and the caller goes on without the tables. Else it returns 0. */
typedef struct LAYERMEM_LOCK_RULE(capability("mutex")) layermem_mutex {
  uint32_t state;
} layermem_mutex;
LAYERMEM_API int layermem_lock(layermem_mutex* mutex);
LAYERMEM_API void layermem_unlock(layermem_mutex* mutex);

typedef LAYERMEM_ENUM{LAYERMEM_WINDOW_EDGE, LAYERMEM_STEP_END, LAYERMEM_STOP} layermem_edge;

/* Functions that run on the job's threads while a recording is on. Any may be NULL. They may call every hook. */
typedef struct layermem_observer {
  size_t size; /* sizeof(layermem_observer) */
  /* Once in each recording: as it starts, or as the observer is added. */
  void (*on_start)(void);
  /* Before a step ends, before stop, before a window begins or ends, and before a call whose phase differs from the
   * last one's; but only 16 times in a step, never for `recompute`, and not while the process exits. */
  void (*on_boundary)(void);
  void (*on_enter)(layermem_call call, uint32_t layer, layermem_phase phase);
  /* Also after stop, for a call that was entered before it; and on whichever thread exits it. */
  void (*on_exit)(layermem_call call);
  /* Before every edge of a window, which is the moment to measure; but not while the process exits. */
  void (*on_edge)(layermem_edge edge);
} layermem_observer;

/* For the life of the process. Returns 0, or -1 if there are 16 already. */
LAYERMEM_API int layermem_add_observer(const layermem_observer* observer);

#ifdef __cplusplus
}
#endif

#endif
