/* Says that every file whose path starts with NETWORK_FILES is on Lustre. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

__attribute__((visibility("default"))) int fstatfs(int descriptor, struct statfs* system) {
  char link[64], path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  const char* prefix = getenv("NETWORK_FILES");
  if (prefix == NULL || readlink(link, path, sizeof path - 1) < 0) return -1;
  system->f_type = strncmp(path, prefix, strlen(prefix)) == 0 ? 0x0bd00bd0 : 0;
  return 0;
}
