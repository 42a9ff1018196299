// layermem's own monitors. They know only the public API, so call them outside OwnWork. None throws, or changes errno.
#pragma once

#include <cstdint>

namespace layermem::monitors {

/// For a recording that is on; starts whatever is not running yet. NVML is loaded only `after_main` has begun, because
/// it must be let go before the process's destructors run.
void start(bool after_main);
/// Before each edge of a window.
void sample();
/// With a last sample.
void stop();
/// A recording begins. The last may have ended in a failure, with no stop.
void forget();

/// These hold for the life of the process.
void want_energy();
void add_gpu(std::uint32_t ordinal, const char* uuid);

}  // namespace layermem::monitors
