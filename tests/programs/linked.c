/* Linked to the malloc source; records without layermem run. */
#include <layermem/layermem.h>

#include <stdlib.h>

int main(int argc, char** argv) {
  void* older = malloc(5000);
  const int status = layermem_start(argc > 1 ? argv[1] : NULL);
  const layermem_call call = layermem_enter(layermem_layer("fc", "Linear"), LAYERMEM_FORWARD);
  free(malloc(3000));
  layermem_exit(call);
  free(older);
  layermem_end_step();
  return status == 0 && layermem_stop() == 0 ? 0 : 1;
}
