#include <layermem/pmr.hpp>
#include <layermem/training.hpp>

#include <vector>

int main() try {
  layermem::pmr::Resource resource;
  layermem::training::Callback callback("out");
  callback.on_forward_prop_begin("fc");
  const std::pmr::vector<float> output(1024, &resource);
  callback.on_forward_prop_end("fc");
  callback.on_batch_end();
  return layermem::Report::current().ranks().at(0).spaces.at(0).peak_bytes == 4096 ? 0 : 1;
} catch (const std::exception&) {
  return 2;
}
