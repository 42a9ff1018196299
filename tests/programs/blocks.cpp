// Reports what its input says, a line each; tests/end_to_end/models.py writes that. Blocks are known by number.
#include <layermem/layermem.h>
#include <layermem/source.h>

#include <array>
#include <csignal>
#include <iostream>
#include <string>
#include <vector>

namespace {

std::size_t number() {
  std::size_t value = 0;
  std::cin >> value;
  return value;
}

const char* address() { return reinterpret_cast<const char*>(number() << 40U); }

std::uint32_t layer() {
  std::string name;
  std::cin >> name;
  return layermem_layer(name.c_str(), "Layer");
}

/// An image of one sample and channel, with no word of which shard it is.
void describe(layermem_space space) {
  layermem_tensor tensor{sizeof tensor, "in", LAYERMEM_ACTIVATION, space, address(), "float32", 0, 4};
  const std::uint32_t owner = layer();
  std::array<std::array<std::int64_t, 4>, 3> shapes{};
  for (auto& shape : shapes) shape = {1, 1, static_cast<std::int64_t>(number()), static_cast<std::int64_t>(number())};
  tensor.global_shape = shapes[0].data();
  tensor.local_shape = shapes[1].data();
  tensor.stored_shape = shapes[2].data();
  layermem_describe(owner, &tensor);
}

}  // namespace

int main() {
  layermem_start(nullptr);
  layermem_space space = LAYERMEM_HOST;
  std::vector<layermem_call> calls;
  for (std::string word; std::cin >> word;) {
    if (word == "gpu") space = LAYERMEM_CUDA(number());
    if (word == "step") layermem_end_step();
    if (word == "free") layermem_on_free(space, address());
    if (word == "input") layermem_on_input(space, address());
    if (word == "output") layermem_on_output(space, address());
    if (word == "fail") layermem_on_failure(space, number());
    if (word == "kill") std::raise(SIGKILL);
    if (word == "charge") layermem_on_charge(space, number());
    if (word == "describe") describe(space);
    if (word == "alloc" || word == "pool") {
      const char* start = address();
      (word == "alloc" ? layermem_on_alloc : layermem_on_segment_alloc)(space, start, number());
    } else if (word == "declare") {
      const char* start = address();
      const std::size_t offset = number(), bytes = number();
      const std::uint32_t owner = layer();
      layermem_declare(space, start + offset, bytes, owner, static_cast<layermem_role>(number()));
    } else if (word == "enter") {
      const std::uint32_t entered = layer();
      calls.push_back(layermem_enter(entered, static_cast<layermem_phase>(number())));
    } else if (word == "exit") {
      layermem_exit(calls.back());
      calls.pop_back();
    }
  }
}
