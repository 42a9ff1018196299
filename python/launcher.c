/* The `layermem` command that pip installs. Python ignores two signals as it starts, and forgets whether its parent
 * had. So this notes that for the job, and then runs layermem-python, which lies beside it and can find the package. */
#define _GNU_SOURCE
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char* name_if_ignored(int number, const char* name) {
  struct sigaction action;
  return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN ? name : "";
}

int main(int argc, char** argv) {
  char ignored[32], own[PATH_MAX] = "", path[PATH_MAX + 32];
  snprintf(ignored, sizeof ignored, "%s %s", name_if_ignored(SIGPIPE, "SIGPIPE"), name_if_ignored(SIGXFSZ, "SIGXFSZ"));
  setenv("LAYERMEM_IGNORED_SIGNALS", ignored, 1);
  if (argc == 0 || realpath("/proc/self/exe", own) == NULL) {
    perror("layermem: /proc/self/exe");
    return 2;
  }
  snprintf(path, sizeof path, "%.*s/layermem-python", (int)(strrchr(own, '/') - own), own);
  execv(path, argv);
  fprintf(stderr, "layermem: %s: cannot run it: %m; reinstall layermem\n", path);
  return 2;
}
