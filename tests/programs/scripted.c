/* Does what its arguments say, in order: start, stop, step, kill, quit, quick, hide, reopen=FILE, wait, enter=LAYER,
 * exit, alloc=BYTES, status=N, gpu=N, release, fail=BYTES, begin=WINDOW, end=WINDOW, level=N, samples=N,
 * sleep=MILLISECONDS, put=NUMBER:FILE, read=FILE, line=N:FILE, op=OPERATOR, floats=COUNT, segment=ADDRESS:BYTES,
 * block=ADDRESS:BYTES, free=ADDRESS. */
#include <layermem/monitor.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

__attribute__((weak)) void do_more(const char* word);

static const char* after(const char* word, const char* start) {
  return strncmp(word, start, strlen(start)) == 0 ? word + strlen(start) : NULL;
}

/* All at once, as a counter of the kernel's changes. */
static void put(const char* number, const char* path) {
  char name[32];
  snprintf(name, sizeof name, "new-%d", getpid());
  FILE* file = fopen(name, "w");
  if (file == NULL || fprintf(file, "%lld\n", strtoll(number, NULL, 10)) < 0 || fclose(file) || rename(name, path))
    abort();
}

static void read_all(const char* path) {
  FILE* file = fopen(path, "r");
  if (file == NULL) abort();
  while (fgetc(file) != EOF) continue;
  fclose(file);
}

static void monitor(const char* word) {
  const char* rest = strchr(word, '=') + 1;
  if (after(word, "begin=")) layermem_begin_window(rest);
  if (after(word, "end=")) layermem_end_window(rest);
  if (after(word, "level=")) layermem_measure(layermem_gauge("level", "m", 0), strtod(rest, NULL));
  if (after(word, "samples=")) layermem_count("samples", strtod(rest, NULL));
  if (after(word, "sleep=")) usleep(1000 * strtoul(rest, NULL, 10));
  if (after(word, "put=")) put(rest, strchr(rest, ':') + 1);
  if (after(word, "read=")) read_all(rest);
}

/* `line` and `op` each change their part of the site. */
static void set_site(const char* word) {
  static layermem_site site = {sizeof site, NULL, 0, "main", NULL, NULL, 0, NULL};
  if (after(word, "op=")) {
    site.operator_name = word + 3;
  } else {
    site.line = strtoul(word + 5, NULL, 10);
    site.file = strchr(word, ':') + 1;
  }
  layermem_set_site(layermem_define_site(&site));
}

static void use_pool(layermem_space space, const char* word) {
  char* rest = NULL;
  const void* address = (const void*)strtoull(strchr(word, '=') + 1, &rest, 10);  // NOLINT(performance-no-int-to-ptr)
  if (after(word, "segment=")) layermem_on_segment_alloc(space, address, strtoull(rest + 1, NULL, 10));
  if (after(word, "block=")) layermem_on_alloc(space, address, strtoull(rest + 1, NULL, 10));
  if (after(word, "free=")) layermem_on_free(space, address);
}

int main(int argc, char** argv) {
  layermem_call call = 0;
  layermem_space space = LAYERMEM_HOST;
  const char* latest = NULL;
  for (int i = 1; i < argc; ++i) {
    const char* word = argv[i];
    if (strcmp(word, "start") == 0) layermem_start(NULL);
    if (strcmp(word, "stop") == 0) layermem_stop();
    if (strcmp(word, "step") == 0) layermem_end_step();
    if (strcmp(word, "exit") == 0) layermem_exit(call);
    if (strcmp(word, "kill") == 0) raise(SIGKILL);
    if (strcmp(word, "quit") == 0) _exit(0);
    if (strcmp(word, "quick") == 0) quick_exit(0);
    if (strcmp(word, "hide") == 0) prctl(PR_SET_DUMPABLE, 0);
    if (after(word, "reopen=") && freopen(word + 7, "w", stderr) == NULL) abort();
    if (after(word, "enter=")) call = layermem_enter(layermem_layer(word + 6, "Scripted"), LAYERMEM_FORWARD);
    if (after(word, "gpu=")) space = LAYERMEM_CUDA(strtoul(word + 4, NULL, 10));
    if (after(word, "alloc=")) layermem_on_alloc(space, latest = word, strtoull(word + 6, NULL, 10));
    if (after(word, "line=") || after(word, "op=")) set_site(word);
    if (after(word, "floats="))
      layermem_set_shape(space, latest, "float32", 1, &(int64_t){strtoll(word + 7, NULL, 10)});
    if (after(word, "fail=")) layermem_on_failure(space, strtoull(word + 5, NULL, 10));
    if (strcmp(word, "release") == 0) layermem_on_free(space, latest);
    if (after(word, "status=")) return (int)strtol(word + 7, NULL, 10);
    if (strcmp(word, "wait") == 0) {
      puts("waiting");
      fflush(stdout);
      pause();
    }
    if (strchr(word, '=') != NULL) monitor(word), use_pool(space, word);
    if (do_more != NULL) do_more(word);
  }
  return 0;
}
