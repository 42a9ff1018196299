/* Does what its arguments say, in order: start, stop, step, kill, quit, wait, enter=LAYER, exit, alloc=BYTES, status=N.
 */
#include <layermem/layermem.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
  layermem_call call = 0;
  for (int i = 1; i < argc; ++i) {
    const char* word = argv[i];
    if (strcmp(word, "start") == 0) layermem_start(NULL);
    if (strcmp(word, "stop") == 0) layermem_stop();
    if (strcmp(word, "step") == 0) layermem_end_step();
    if (strcmp(word, "exit") == 0) layermem_exit(call);
    if (strcmp(word, "kill") == 0) raise(SIGKILL);
    if (strcmp(word, "quit") == 0) _exit(0);
    if (strncmp(word, "enter=", 6) == 0) call = layermem_enter(layermem_layer(word + 6, "Scripted"), LAYERMEM_FORWARD);
    if (strncmp(word, "alloc=", 6) == 0) layermem_on_alloc(LAYERMEM_HOST, word, strtoull(word + 6, NULL, 10));
    if (strncmp(word, "status=", 7) == 0) return (int)strtol(word + 7, NULL, 10);
    if (strcmp(word, "wait") == 0) {
      puts("waiting");
      fflush(stdout);
      pause();
    }
  }
  return 0;
}
