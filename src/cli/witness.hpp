// What only a parent can know of its program's end: when, how, and whether the kernel killed it for memory.
#pragma once

#include "cli/child.hpp"

#include <filesystem>
#include <map>
#include <set>

namespace layermem::cli {

/// It throws nothing: a profile that it cannot read or write stays as it is.
class Witness {
 public:
  /// With `outside_launcher`, the program may be one, and every process of this node in `directory` is its.
  Witness(std::filesystem::path directory, bool outside_launcher);
  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;
  ~Witness();

  /// Returns once `descriptor` can be read. Until then it notes when each process with a profile ends.
  void watch_until(int descriptor);

  /// Writes what it saw into the profiles of the processes that have ended, with their node-local journals.
  /// Returns the files of those that died.
  std::vector<std::filesystem::path> seal_profiles(const Exit& exit);

 private:
  [[nodiscard]] std::vector<std::filesystem::path> profiles_of_node() const;
  void look_for_processes();

  std::filesystem::path directory_;
  bool outside_launcher_;
  std::int64_t started_ns_;
  std::set<std::filesystem::path> seen_;
  std::map<std::uint32_t, int> watched_;            // a pidfd for each process id
  std::map<std::uint32_t, std::int64_t> ended_ns_;  // by process id
};

}  // namespace layermem::cli
