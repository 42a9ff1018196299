#include <layermem/layermem.h>
#include <layermem/source.h>

#include <stdlib.h>

int main(void) {
  static void* volatile block;
  layermem_call call;
  if (layermem_start("out") != 0) return 1;
  call = layermem_enter(layermem_layer("fc", "Linear"), LAYERMEM_FORWARD);
  block = malloc(4096);
  layermem_exit(call);
  layermem_end_step();
  free(block);
  return layermem_stop();
}
