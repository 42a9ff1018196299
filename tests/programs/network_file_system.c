/* Says that every file is on Lustre. */
#include <sys/vfs.h>

__attribute__((visibility("default"))) int fstatfs(int descriptor, struct statfs* system) {
  (void)descriptor;
  system->f_type = 0x0bd00bd0;
  return 0;
}
