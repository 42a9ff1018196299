// Allocates while it is loaded and unloaded, with the loader's lock held, and in its threads' own storage.
#include <vector>

namespace {

const std::vector<char> made_by_constructor(70'000);
thread_local std::vector<char> of_thread(3000);

}  // namespace

extern "C" __attribute__((visibility("default"))) std::size_t plug_in_size() {
  return made_by_constructor.size() + of_thread.size();
}
