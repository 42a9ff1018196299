/* As before Linux 6.15, where a process's descriptor does not give its status. */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) int ioctl(int descriptor, unsigned long request, void* argument) {
  if ((request & 0xffffU) != 0xff0bU) return (int)syscall(SYS_ioctl, descriptor, request, argument);
  errno = ENOTTY;
  return -1;
}
