// Reads the kernel's small files. Nothing here allocates, so it works when memory has run out.
#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace layermem {

class KernelFile {
 public:
  /// Empty if it cannot be read. Only the start of a long file is kept.
  explicit KernelFile(std::string_view path, std::string_view rest_of_path = {});

  [[nodiscard]] std::string_view text() const { return {text_.data(), size_}; }
  /// Words are counted from 0. Nothing if that word is no number.
  [[nodiscard]] std::optional<std::uint64_t> number_at(int word) const;
  /// The number on the line whose first word is `key`.
  [[nodiscard]] std::optional<std::uint64_t> number_of(std::string_view key) const;

 private:
  std::array<char, 2048> text_{};
  std::size_t size_ = 0;
};

/// Words are counted from 0. Nothing if that word is no number.
std::optional<std::uint64_t> number_at(std::string_view text, int word);

/// For a long file. A line of over 8 KiB ends it.
void for_each_line(const char* path, absl::FunctionRef<void(std::string_view)> visit);

/// How many processes of a cgroup the kernel has killed for memory.
std::optional<std::uint64_t> memory_kills_in(std::string_view cgroup);

/// Since 1970.
std::int64_t now_ns();
/// The windows' clock.
std::uint64_t monotonic_ns();

}  // namespace layermem
