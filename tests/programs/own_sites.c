/* A framework in C, with a pool, that says where in its user's model each block is made. */
#include <layermem/layermem.h>

int main(void) {
  static char pool[4096];
  const layermem_site site = {sizeof site, "ops/conv.c", 42, "conv", "conv2d", "model.cfg", 7, "encoder"};
  const int64_t shape[] = {2, 128};
  const uint32_t id = layermem_define_site(&site); /* before the recording */
  if (id != layermem_define_site(&site) || layermem_start(NULL) != 0 || layermem_set_site(id) != 0) return 1;
  layermem_on_alloc(LAYERMEM_HOST, pool, 1024);
  layermem_set_shape(LAYERMEM_HOST, pool, "float32", 2, shape);
  if (layermem_set_site(0) != id) return 1;
  layermem_on_alloc(LAYERMEM_HOST, pool + 1024, 512);
  return layermem_stop();
}
