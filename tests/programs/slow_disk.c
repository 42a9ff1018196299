/* Preloaded, it holds up the reader of a profile until standard input ends. */
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) int flock(int descriptor, int operation) {
  char ignored = 0;
  while (read(STDIN_FILENO, &ignored, 1) > 0) {
  }
  return (int)syscall(SYS_flock, descriptor, operation);
}
