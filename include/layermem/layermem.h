/* layermem's C API. docs/reference/accounting.md defines the words used here.
 *
 * Every function may be called from any thread, and is harmless before start and after stop. Addresses are never
 * dereferenced, and strings are copied. */
#ifndef LAYERMEM_LAYERMEM_H
#define LAYERMEM_LAYERMEM_H

#include <stddef.h>
#include <stdint.h>

#define LAYERMEM_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define LAYERMEM_ENUM enum : int /* so that any int that a C caller passes is a valid value */
#define LAYERMEM_INLINE inline
extern "C" {
#else
#define LAYERMEM_ENUM enum
#define LAYERMEM_INLINE static __inline__
#endif

/* Where bytes live. Each space has its own peak. */
typedef uint32_t layermem_space;
#define LAYERMEM_HOST 0U
#define LAYERMEM_PINNED 1U
#define LAYERMEM_MANAGED 2U
#define LAYERMEM_CUDA(n) (3U + (layermem_space)(n))

typedef LAYERMEM_ENUM{
    LAYERMEM_SETUP, LAYERMEM_FORWARD, LAYERMEM_BACKWARD, LAYERMEM_OPTIMIZER, LAYERMEM_RECOMPUTE,
} layermem_phase;

typedef LAYERMEM_ENUM{
    LAYERMEM_WEIGHT,
    LAYERMEM_GRADIENT,
    LAYERMEM_OPTIMIZER_STATE,
    LAYERMEM_ACTIVATION,
    LAYERMEM_ACTIVATION_GRADIENT,
    LAYERMEM_WORKSPACE,
    LAYERMEM_COMMUNICATION,
    LAYERMEM_OTHER,
    LAYERMEM_UNDECIDED,
    LAYERMEM_KV_CACHE,
} layermem_role;

/* Names one call, from layermem_enter to layermem_exit. */
typedef uint64_t layermem_call;

/* Starts recording into a subdirectory of `directory` (NULL: LAYERMEM_OUTPUT, else ./layermem-out), or joins the
 * recording that is already on. Returns 0, or prints one line to standard error and returns -1. */
LAYERMEM_API int layermem_start(const char* directory);
/* Finishes the profile; a normal exit does so too. Returns 0, or -1 if the profile could not be written in full. */
LAYERMEM_API int layermem_stop(void);
/* The same for parts of a program that do not know of each other. Hold starts or joins the recording, and returns its
 * number, or 0 if it cannot. The last release of that number stops it, unless layermem_start has been called too. */
LAYERMEM_API uint64_t layermem_hold(const char* directory);
LAYERMEM_API void layermem_release(uint64_t recording);
/* Copies the path of this process's profile, the one being written or else the last, as snprintf would. Returns its
 * length: 0 if there is none. */
LAYERMEM_API size_t layermem_profile_path(char* buffer, size_t size);

/* The same name gives the same id, for the life of the process. Dots in the name give the tree. `type` may be NULL. */
LAYERMEM_API uint32_t layermem_layer(const char* name, const char* type);
/* layermem_layer keeps the first type that it is given; this replaces it. */
LAYERMEM_API void layermem_set_type(uint32_t layer, const char* type);
/* Copies a layer's name as snprintf would. Returns its length: 0 if there is no such layer. */
LAYERMEM_API size_t layermem_layer_name(uint32_t layer, char* buffer, size_t size);
LAYERMEM_API layermem_call layermem_enter(uint32_t layer, layermem_phase phase);
/* Also closes any deeper call left open. */
LAYERMEM_API void layermem_exit(layermem_call call);
/* The same on behalf of the thread that entered the call, which is then not counted as unbalanced. */
LAYERMEM_API void layermem_exit_for_thread(layermem_call call);
/* Says that no backward can follow the forward that has just begun, as under torch.no_grad. A job that dies before its
 * next forward is then known to have been evaluating. */
LAYERMEM_API void layermem_no_backward(void);
LAYERMEM_API void layermem_end_step(void);

/* For plans of checkpoints: the thread's innermost forward takes, or returns, the block that begins at `address`. */
LAYERMEM_API void layermem_on_input(layermem_space space, const void* address);
LAYERMEM_API void layermem_on_output(layermem_space space, const void* address);
/* The innermost forward could not run again, because its input changes. Or the innermost backward keeps its graph. */
LAYERMEM_API void layermem_no_replay(void);
/* The next operation of a backward begins. Without this, each backward call counts as one operation. */
LAYERMEM_API void layermem_on_node(void);

/* For a framework's allocator: report a block after it is had, and its free before it is released. */
LAYERMEM_API void layermem_on_alloc(layermem_space space, const void* address, size_t bytes);
LAYERMEM_API void layermem_on_free(layermem_space space, const void* address);
LAYERMEM_API void layermem_on_failure(layermem_space space, size_t bytes);

/* For a pool: a segment is reserved, not used, and what no block fills is cached. Report it before its blocks.
 * Freeing a range of segments, whole or in part, ends the blocks in it. */
LAYERMEM_API void layermem_on_segment_alloc(layermem_space space, const void* address, size_t bytes);
LAYERMEM_API void layermem_on_segment_free(layermem_space space, const void* address, size_t bytes);
/* layermem_on_alloc for a pool that reports no segments. Whatever a source saw it take from the system is one. */
LAYERMEM_API void layermem_on_pool_alloc(layermem_space space, const void* address, size_t bytes);

/* Gives a range of measured bytes an owner and a role, until its block is freed. */
LAYERMEM_API void layermem_declare(layermem_space space, const void* address, size_t bytes, uint32_t layer,
                                   layermem_role role);

/* Where blocks are made, and by what. Whatever is not known is NULL or 0. */
typedef struct layermem_site {
  size_t size; /* sizeof(layermem_site) */
  const char* file;
  uint32_t line;
  const char* function;
  const char* operator_name; /* such as "aten::cat" */
  const char* own_file;      /* the user's own line, which led to the one above */
  uint32_t own_line;
  const char* own_function;
} layermem_site;

/* 0 under --no-sites. An adapter then need not look for them. */
LAYERMEM_API int layermem_wants_sites(void);
/* The same description gives the same id, for the life of the process. It takes a lock, so keep the id. 0 is no site.
 */
LAYERMEM_API uint32_t layermem_define_site(const layermem_site* site);
/* The calling thread's blocks have this site until it sets another. Returns the one before. It takes no lock. */
LAYERMEM_API uint32_t layermem_set_site(uint32_t site);
/* Says what the live block at `address` holds, such as "float32" and {32, 128}. It takes no lock. */
LAYERMEM_API void layermem_set_shape(layermem_space space, const void* address, const char* dtype, size_t dimensions,
                                     const int64_t* shape);

#define LAYERMEM_MAX_DIMENSIONS 16

/* A tensor, or one rank's shard of it. Shapes are in N, C, D, H, W order. */
typedef struct layermem_tensor {
  size_t size;      /* sizeof(layermem_tensor) */
  const char* name; /* within the layer, such as "in" or "out" */
  layermem_role role;
  layermem_space space;
  const void* address;
  const char* dtype;    /* such as "float32" */
  size_t element_bytes; /* 0: from the first number in dtype, which is taken as bits */
  size_t dimensions;
  const int64_t* global_shape;
  const int64_t* local_shape;  /* NULL: as global */
  const int64_t* stored_shape; /* local with halo. NULL: as local */
  int border_copy;             /* made at the border between a sharded and an unsharded layer */
  size_t duplicate_bytes;      /* of a padded copy: how much of it the unpadded original, still live, holds too */
  /* How many shards each dimension has, and which of them this is; both may be NULL. They place it in the picture of
   * the grid. A report that has every shard replaces global_shape by their sum, which a rank therefore need not know.
   */
  const int64_t* shard_counts;
  const int64_t* shard_index;
} layermem_tensor;

/* Of its stored shape; 0 if the description makes no sense. */
LAYERMEM_API size_t layermem_tensor_bytes(const layermem_tensor* tensor);
/* Moves no owner. A layer keeps the largest description of each name and role. */
LAYERMEM_API void layermem_describe(uint32_t layer, const layermem_tensor* tensor);

/* Notes the bytes in use at this moment under `name`. */
LAYERMEM_API void layermem_mark(const char* name);

/* Puts a sentence in this recording's report, once: what an adapter could not see or tell apart. */
LAYERMEM_API void layermem_notice(const char* text);

/* These two also hold when called before start. The rank overrides the launcher's variables. */
LAYERMEM_API void layermem_set_rank(int rank, int world_size);
LAYERMEM_API void layermem_tag(const char* key, const char* value);

/* Between these, the calling thread's allocations and frees are not recorded: for an adapter's own memory, which must
 * be both allocated and freed in a pause. Pauses nest. */
LAYERMEM_API void layermem_pause(void);
LAYERMEM_API void layermem_resume(void);

/* The rest is not for programs to name. While nothing is recorded, it makes the four frequent hooks a branch and no
 * call. They are still functions, whose addresses may be taken. */
LAYERMEM_API extern int layermem_may_record;
#define LAYERMEM_MAY_RECORD() (__atomic_load_n(&layermem_may_record, __ATOMIC_RELAXED) != 0)
#define LAYERMEM_UNRECORDED_CALL UINT64_MAX /* not 0, so that the exit of a zeroed call is counted */

LAYERMEM_INLINE layermem_call layermem_inline_enter(uint32_t layer, layermem_phase phase) {
  return LAYERMEM_MAY_RECORD() ? layermem_enter(layer, phase) : LAYERMEM_UNRECORDED_CALL;
}
LAYERMEM_INLINE void layermem_inline_exit(layermem_call call) {
  if (call != LAYERMEM_UNRECORDED_CALL) layermem_exit(call);
}
LAYERMEM_INLINE void layermem_inline_on_alloc(layermem_space space, const void* address, size_t bytes) {
  if (LAYERMEM_MAY_RECORD()) layermem_on_alloc(space, address, bytes);
}
LAYERMEM_INLINE void layermem_inline_on_free(layermem_space space, const void* address) {
  if (LAYERMEM_MAY_RECORD()) layermem_on_free(space, address);
}
#define layermem_enter(...) layermem_inline_enter(__VA_ARGS__)
#define layermem_exit(...) layermem_inline_exit(__VA_ARGS__)
#define layermem_on_alloc(...) layermem_inline_on_alloc(__VA_ARGS__)
#define layermem_on_free(...) layermem_inline_on_free(__VA_ARGS__)

#ifdef __cplusplus
}
#endif

#endif
