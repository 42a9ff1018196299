#include "support/proc.hpp"

#include "support/own_io.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstring>

namespace layermem {
namespace {

constexpr std::string_view blanks = " \t\n";

std::string_view take_word(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  const std::string_view word = text.substr(0, text.find_first_of(blanks));
  text.remove_prefix(word.size());
  return word;
}

std::optional<std::uint64_t> number_in(std::string_view word) {
  std::uint64_t number = 0;
  if (std::from_chars(word.data(), word.data() + word.size(), number).ec != std::errc()) return std::nullopt;
  return number;
}

}  // namespace

KernelFile::KernelFile(std::string_view path, std::string_view rest_of_path) {
  if (path.empty() || path.size() + rest_of_path.size() >= text_.size()) return;
  std::ranges::copy(rest_of_path, std::ranges::copy(path, text_.begin()).out);
  const int file = open(text_.data(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return;
  size_ = std::max<ssize_t>(0, counted_in(own_bytes_read, read(file, text_.data(), text_.size())));
  close(file);
}

std::optional<std::uint64_t> KernelFile::number_at(int word) const { return layermem::number_at(text(), word); }

void for_each_line(const char* path, absl::FunctionRef<void(std::string_view)> visit) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  std::array<char, 8192> buffer{};
  std::size_t kept = 0;
  for (ssize_t count = 0;
       (count = counted_in(own_bytes_read, read(file, buffer.data() + kept, buffer.size() - kept))) > 0;) {
    std::string_view text(buffer.data(), kept + count);
    for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1))
      visit(text.substr(0, end));
    std::memmove(buffer.data(), text.data(), kept = text.size());
  }
  close(file);
}

std::optional<std::uint64_t> number_at(std::string_view text, int word) {
  while (word-- > 0) take_word(text);
  return number_in(take_word(text));
}

std::optional<std::uint64_t> KernelFile::number_of(std::string_view key) const {
  for (std::string_view text(text_.data(), size_); !text.empty();) {
    if (take_word(text) == key) return number_in(take_word(text));
  }
  return std::nullopt;
}

std::optional<std::uint64_t> memory_kills_in(std::string_view cgroup) {
  if (const auto kills = KernelFile(cgroup, "/memory.events").number_of("oom_kill")) return kills;
  return KernelFile(cgroup, "/memory.oom_control").number_of("oom_kill");
}

std::int64_t now_ns() { return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count(); }

std::uint64_t monotonic_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace layermem
