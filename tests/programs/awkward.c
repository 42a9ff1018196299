/* Programs that a wrapper or a preloaded library could disturb: awkward SCENE [NUMBER]. It is not linked to layermem.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void print_set(const char* name, const sigset_t* set) {
  printf("%s", name);
  for (int number = 1; number < NSIG; ++number) {
    if (sigismember(set, number) == 1) printf(" %d", number);
  }
  puts("");
}

static void print_state(void) {
  sigset_t set;
  sigprocmask(SIG_BLOCK, NULL, &set);
  print_set("blocked", &set);
  sigpending(&set);
  print_set("pending", &set);
  sigemptyset(&set);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL) sigaddset(&set, number);
  }
  print_set("not default", &set);
  for (int descriptor = 0; descriptor < 32; ++descriptor) {
    if (fcntl(descriptor, F_GETFD) >= 0) printf("open %d\n", descriptor);
  }
  printf("parent %d, leads %d, umask %o\n", getppid(), getsid(0) == getpid(), umask(0));
  printf("has no child %d\n", waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
  for (char** entry = environ; *entry != NULL; ++entry) printf("env %s\n", *entry);
}

static void on_signal(int number) {
  const char line[] = {(char)('0' + number / 10), (char)('0' + number % 10), '\n'};
  if (write(STDOUT_FILENO, line, sizeof line) < 0) _exit(9);
}

/* Prints each signal that it gets, until its input ends. */
static void print_signals(void) {
  const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
  for (int number = 1; number < NSIG; ++number) sigaction(number, &action, NULL);
  printf("%d\n", getpid());
  fflush(stdout);
  while (getchar() != EOF) continue;
}

/* Its data file gets descriptor 2, and it leaks enough to be warned of. */
static void reuse_stderr(void) {
  void (*end_step)(void) = (void (*)(void))dlsym(RTLD_DEFAULT, "layermem_end_step");
  static void* volatile kept;
  for (int descriptor = 0; descriptor < 1024; ++descriptor) close(descriptor);
  open("/dev/null", O_RDONLY);
  open("log", O_WRONLY | O_CREAT, 0644);
  const int data = open("weights", O_WRONLY | O_CREAT, 0644);
  for (int step = 0; step < 50 && write(data, "W", 1) == 1; ++step) {
    kept = malloc(1 << 20);
    if (end_step != NULL && kept != NULL) end_step();
  }
}

static void wait_for_all_children(void) {
  for (int status = 1; status <= 3; ++status) {
    if (fork() == 0) _exit(status);
  }
  int sum = 0;
  for (int status = 0; wait(&status) > 0;) sum += WEXITSTATUS(status);
  printf("%d\n", sum);
}

static void become_daemon(void) {
  if (daemon(1, 1) != 0) abort();
  usleep(100000);
  puts("from the daemon");
}

static void echo(void) {
  puts("ready");
  for (char line[64]; fflush(stdout) == 0 && fgets(line, sizeof line, stdin) != NULL;) printf("got %s", line);
}

int main(int argc, char** argv) {
  const char* scene = argc > 1 ? argv[1] : "";
  const int number = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0;
  if (strcmp(scene, "exec") == 0) execl("/proc/self/exe", argv[0], "state", NULL);
  if (strcmp(scene, "state") == 0) print_state();
  if (strcmp(scene, "signals") == 0) print_signals();
  if (strcmp(scene, "reuse_stderr") == 0) reuse_stderr();
  if (strcmp(scene, "children") == 0) wait_for_all_children();
  if (strcmp(scene, "daemon") == 0) become_daemon();
  if (strcmp(scene, "echo") == 0) echo();
  if (strcmp(scene, "close_stdout") == 0 && close(STDOUT_FILENO) == 0) getchar();
  if (strcmp(scene, "raise") == 0) raise(number);
  if (strcmp(scene, "_exit") == 0) _exit(number);
  return number;
}
