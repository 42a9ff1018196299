// An open file. Failures throw Error, which names the file and the cause.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace layermem::profile {

[[noreturn]] void fail(const std::string& path, std::string_view action, int error);

class File {
 public:
  /// Takes over the result of open(2).
  File(int descriptor, std::string path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(); }

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] std::uint64_t size() const;
  [[nodiscard]] bool is_deleted() const;
  /// Returns how many bytes there were.
  std::size_t read(void* into, std::size_t bytes, std::uint64_t offset) const;
  void write(std::string_view bytes, std::uint64_t offset) const;
  /// Takes the disk space now, because a store into a mapped hole of a full disk would kill the process.
  void allocate(std::uint64_t bytes) const;
  /// For a program that has closed the descriptor; `path` is the file's present name.
  void reopen_if_lost(const std::string& path);
  /// A network file system may report a failed write only here.
  void check_and_close();
  void close();

 private:
  [[nodiscard]] bool is_still_ours() const;
  void check_size_limit(std::uint64_t bytes) const;

  int descriptor_;
  std::string path_;
  struct stat opened_{};
};

}  // namespace layermem::profile
