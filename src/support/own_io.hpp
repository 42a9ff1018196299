// What layermem itself has read and written, which is not the job's I/O. Each shared library has its own count.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>

namespace layermem {

inline constinit std::atomic<std::uint64_t> own_bytes_read = 0, own_bytes_written = 0;

/// Takes the result of a read or a write, and returns it.
inline ssize_t counted_in(std::atomic<std::uint64_t>& bytes, ssize_t result) {
  if (result > 0) bytes.fetch_add(result, std::memory_order_relaxed);
  return result;
}

}  // namespace layermem
