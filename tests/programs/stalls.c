/* Threads that do not come back from a hook, and hooks at awkward moments: stalls SCENE. It prints what it has done. */
#define _GNU_SOURCE
#include <layermem/layermem.h>

#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static uint32_t layer;
static sem_t parked, resumed;
static sigjmp_buf timed_out;

static void call(layermem_phase phase) { layermem_exit(layermem_enter(layer, phase)); }
static void forward(void) { call(LAYERMEM_FORWARD); }
static void map(void) { munmap(mmap(NULL, 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 65536); }

static void park(int number) {
  (void)number;
  sem_post(&parked);
  while (sem_wait(&resumed) != 0) continue; /* NOLINT(bugprone-signal-handler): as collectors do */
}

static void* allocate_for_ever(void* unused) {
  for (;;) free(malloc(2048));
  return unused;
}

static void* call_for_ever(void* maps_too) {
  pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
  for (;;) {
    call(LAYERMEM_FORWARD);
    if (maps_too != NULL) map();
  }
  return NULL;
}

static pthread_t start(void* (*work)(void*), void* argument) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, work, argument) != 0) abort();
  return thread;
}

static void stop_thread(pthread_t thread) {
  usleep(1000);
  pthread_kill(thread, SIGUSR2);
  sem_wait(&parked);
}

/* As a garbage collector does. */
static void map_while_parked(void) {
  const pthread_t thread = start(allocate_for_ever, NULL);
  for (int i = 0; i < 100; ++i) {
    stop_thread(thread);
    map();
    sem_post(&resumed);
  }
}

/* The main thread's work is more than the journal holds. */
static void work_while_parked(int for_ever) {
  forward(); /* the first call of a process loads libraries */
  const pthread_t thread = start(call_for_ever, NULL);
  for (int step = 0; step < 20; ++step) {
    if (step == 0 || !for_ever) stop_thread(thread);
    const uint32_t counted = layermem_layer("counted", NULL);
    for (int i = 0; i < 1000; ++i) layermem_exit(layermem_enter(counted, LAYERMEM_BACKWARD));
    layermem_end_step();
    if (!for_ever) sem_post(&resumed);
  }
}

static void cancel_in_hooks(void) {
  for (int i = 0; i < 30; ++i) {
    const pthread_t thread = start(call_for_ever, i % 2 == 0 ? NULL : &layer);
    usleep(1000);
    pthread_cancel(thread);
    pthread_join(thread, NULL);
    layermem_end_step();
  }
}

static void jump(int number) { siglongjmp(timed_out, number); }

/* After the last jump, it takes a large block. */
static void jump_out_of(void (*work)(void)) {
  signal(SIGALRM, jump);
  for (volatile int step = 0; step < 50; ++step) {
    if (sigsetjmp(timed_out, 1) == 0) {
      ualarm(1000, 0);
      for (;;) work();
    }
    layermem_end_step();
  }
  free(malloc(900 << 20));
  layermem_stop();
}

static void* sleep_for_ever(void* unused) {
  sigset_t all;
  sigfillset(&all);
  for (;;) sigsuspend(&all);
  return unused;
}

static void exit_in_handler(int in_malloc) {
  signal(SIGALRM, (void (*)(int))exit); /* NOLINT(bugprone-signal-handler): as jobs do */
  forward();
  if (in_malloc) start(sleep_for_ever, NULL); /* so that malloc takes its lock */
  ualarm(5000, 0);
  for (;;) in_malloc ? free(malloc(2048)) : forward();
}

static int hold_loader(struct dl_phdr_info* library, size_t size, void* unused) {
  (void)library, (void)size, (void)unused;
  park(0);
  return 1;
}

static void* load_slowly(void* unused) {
  dl_iterate_phdr(hold_loader, NULL);
  return unused;
}

static void recompute_while_loading(void) {
  start(load_slowly, NULL);
  sem_wait(&parked);
  call(LAYERMEM_RECOMPUTE);
  sem_post(&resumed);
}

/* One thread is parked with the loader's lock, and the collector needs the other to answer too. */
static void park_beside_loader(void) {
  start(load_slowly, NULL);
  sem_wait(&parked);
  stop_thread(start(call_for_ever, NULL));
  sem_post(&resumed);
  sem_post(&resumed);
}

static void report_block(void) { layermem_on_alloc(LAYERMEM_HOST, &layer, 1); }

/* The handler is older than layermem's, as a library's may be. */
static void register_early(void) { pthread_atfork(NULL, NULL, report_block); }
__attribute__((section(".preinit_array"), used)) static void (*const before_libraries)(void) = register_early;

/* As on a kernel that does not wipe the pages that layermem asks it to. */
static void fork_without_wiping(void) {
  FILE* maps = fopen("/proc/self/maps", "r");
  for (char line[512]; fgets(line, sizeof line, maps) != NULL;) {
    char* rest = NULL;
    const uintptr_t begin = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);
    madvise((void*)begin, end - begin, MADV_KEEPONFORK);
  }
  fclose(maps);
  int status = 0;
  if (fork() == 0) _exit(0);
  if (wait(&status) < 0 || status != 0) exit(1);
}

int main(int argc, char** argv) {
  const char* scene = argc > 1 ? argv[1] : "";
  layer = layermem_layer("fc", NULL);
  sem_init(&parked, 0, 0);
  sem_init(&resumed, 0, 0);
  signal(SIGUSR2, park);
  if (strcmp(scene, "map_while_parked") == 0) map_while_parked();
  if (strcmp(scene, "work_while_parked") == 0) work_while_parked(0);
  if (strcmp(scene, "parked_for_ever") == 0) work_while_parked(1);
  if (strcmp(scene, "cancel") == 0) cancel_in_hooks();
  if (strcmp(scene, "jump_amid_threads") == 0) start(sleep_for_ever, NULL), usleep(10000);
  if (strcmp(scene, "jump") == 0 || strcmp(scene, "jump_amid_threads") == 0) jump_out_of(forward);
  if (strcmp(scene, "jump_out_of_steps") == 0) jump_out_of(layermem_end_step);
  if (strcmp(scene, "jump_out_of_mmap") == 0) jump_out_of(map);
  if (strcmp(scene, "exit_in_handler") == 0) exit_in_handler(0);
  if (strcmp(scene, "exit_in_malloc") == 0) exit_in_handler(1);
  if (strcmp(scene, "park_loader") == 0) park_beside_loader();
  if (strcmp(scene, "recompute") == 0) recompute_while_loading();
  if (strcmp(scene, "fork") == 0) fork_without_wiping();
  puts("done");
  return 0;
}
