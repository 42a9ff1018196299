/* Windows, metrics and loggers: what is watched beside memory.
 * docs/reference/monitors.md lists what layermem itself measures.
 *
 * As in layermem.h, every function may be called from any thread, and is harmless while nothing is recorded. */
#ifndef LAYERMEM_MONITOR_H
#define LAYERMEM_MONITOR_H

#include <layermem/layermem.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Windows of different names may overlap. Beginning one that is open ends it first, and stop ends all. `step` and `run`
 * are layermem's own. */
LAYERMEM_API void layermem_begin_window(const char* name);
LAYERMEM_API void layermem_end_window(const char* name);

typedef LAYERMEM_ENUM{
    LAYERMEM_GAUGE,   /* a level: a window has the mean of its values, and the highest */
    LAYERMEM_PEAK,    /* a window has the highest */
    LAYERMEM_COUNTER, /* amounts: a window has their sum */
    LAYERMEM_TIMER,   /* a counter of time */
} layermem_metric_kind;

typedef struct layermem_metric {
  size_t size; /* sizeof(layermem_metric) */
  const char* name;
  const char* unit; /* such as "bytes", "s" or "%" */
  layermem_metric_kind kind;
  uint32_t layer;        /* 0: the whole process */
  const char* device;    /* for people, such as "cuda:0". This and the rest may be NULL or 0. */
  const char* device_id; /* the same in all ranks of a node that share the device, which then counts once */
  const char* method;    /* how it is measured */
  double update_seconds; /* how often its source changes; a shorter window is marked */
} layermem_metric;

/* The same name, layer and device_id give the same id, for the life of the process; the first unit and kind stay.
 * 0 is no metric, and is what a description that makes no sense gives. */
LAYERMEM_API uint32_t layermem_define_metric(const layermem_metric* metric);
/* The usual ones. A timer is in seconds. */
LAYERMEM_API uint32_t layermem_gauge(const char* name, const char* unit, uint32_t layer);
LAYERMEM_API uint32_t layermem_counter(const char* name, const char* unit, uint32_t layer);
LAYERMEM_API uint32_t layermem_timer(const char* name, uint32_t layer);

/* Gives the value to every open window. One that is not finite, or over 1e30, counts as a dropped event. */
LAYERMEM_API void layermem_measure(uint32_t metric, double value);
/* Seconds on the windows' clock, from an arbitrary start. */
LAYERMEM_API double layermem_seconds(void);
/* Says why the metric cannot be read. That holds until it is measured again. */
LAYERMEM_API void layermem_unavailable(uint32_t metric, const char* reason);
/* Takes the metric out of this recording, with its values so far. */
LAYERMEM_API void layermem_discard_metric(uint32_t metric);

/* Adds to the process's counter of that name. "samples" and "tokens" give the energy of each. */
LAYERMEM_API void layermem_count(const char* name, double amount);

/* These hold for the life of the process, also when called before start. */
LAYERMEM_API void layermem_measure_energy(void);         /* as --energy does */
LAYERMEM_API void layermem_set_target(const char* name); /* --target overrides it */
LAYERMEM_API void layermem_set_version(const char* software, const char* version);

/* One window that has ended, or several steps as one. It lasts until the logger returns. */
typedef struct layermem_record {
  size_t size; /* sizeof(layermem_record) */
  int rank, world_size;
  const char* window;
  uint64_t ordinal; /* of the last of them, from 1 */
  uint64_t count;
  uint64_t step; /* how many steps had ended by its end */
  size_t entries;
  const char* const* keys; /* as dashboards name them */
  const double* values;
} layermem_record;

/* Until this recording stops, `log` gets each `every` steps as one record, and every other window by itself. With an
 * `every` of 0 it gets steps only when it is flushed. It runs on the thread that ends a step or stops the recording,
 * one record at a time, and not while the process exits. Returns the logger's id, or 0 if nothing is recorded. */
LAYERMEM_API uint32_t layermem_add_logger(void (*log)(const layermem_record* record, void* data), void* data,
                                          uint64_t every);
/* Gives it the steps and windows that it has not had. In mid-step, this costs as much as a report's figures. */
LAYERMEM_API void layermem_flush_logger(uint32_t logger);
/* A logger that appends JSON Lines to `path`, or with NULL to a file beside the profile. Ranks above 0 put their number
 * into the name. It also gets the last records of a process that exits without stop. */
LAYERMEM_API uint32_t layermem_log_json(const char* path, uint64_t every);

#ifdef __cplusplus
}
#endif

#endif
