// The bytes of a file, which may be compressed with gzip, a few at a time. Functions throw Error, without its name.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

namespace layermem::importing {

/// After decompression.
inline constexpr std::uint64_t most_file_bytes = std::uint64_t{8} << 30U;

class Input {
 public:
  static constexpr std::size_t most_taken = 1U << 16U;

  explicit Input(const std::filesystem::path& path);

  /// The next `count` bytes, which are at most `most_taken`. They are valid until the next call.
  std::string_view take(std::size_t count) {
    if (end_ - next_ < count) [[unlikely]] {
      refill(count);
    }
    next_ += count;
    return {&buffer_[next_ - count], count};
  }
  [[nodiscard]] std::uint64_t position() const { return read_ - (end_ - next_); }
  /// Reads what is left, since gzip's checksum comes last.
  void finish();

 private:
  void refill(std::size_t count);
  bool read_more();

  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::vector<char> buffer_;
  std::size_t next_ = 0, end_ = 0;
  std::uint64_t read_ = 0;
};

}  // namespace layermem::importing
