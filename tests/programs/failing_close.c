/* As a network file system over its quota: closing a new profile that was written plainly fails. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) int close(int descriptor) {
  char link[64], path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  const int is_new = readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".tmp") != NULL;
  const int fails = is_new && lseek(descriptor, 0, SEEK_END) > 0;
  const int result = (int)syscall(SYS_close, descriptor);
  if (fails) errno = EDQUOT;
  return fails ? -1 : result;
}
