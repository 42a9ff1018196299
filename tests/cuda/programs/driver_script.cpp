// More words for tests/programs/scripted.c: use=DEVICE, take=MIB, give, refuse, memory, fill=MILLISECONDS.
#include "driver.hpp"

#include <layermem/monitor.h>

#include <string>

extern "C" void do_more(const char* text) {
  static CUdeviceptr taken = 0;
  const std::string word = text;
  const auto number = [&] { return std::stoi(word.substr(word.find('=') + 1)); };
  if (word.starts_with("use=")) use_device(number());
  if (word.starts_with("take=")) taken = plain(number() * mib);
  if (word == "give") CHECK(cuMemFree(taken));
  if (word == "memory") print_device_memory();
  if (CUdeviceptr none = 0; word == "refuse") CHECK(cuMemAlloc(&none, mib << 20U) != CUDA_ERROR_OUT_OF_MEMORY);
  if (word.starts_with("fill=")) {  // keeps a real GPU busy, with a block of 256 MiB or more
    const auto fill = reinterpret_cast<decltype(&cuMemsetD8)>(dlsym(RTLD_DEFAULT, "cuMemsetD8_v2"));
    for (const double end = layermem_seconds() + number() / 1e3; layermem_seconds() < end;) {
      CHECK(fill(taken, 1, 256 * mib));
    }
  }
}
