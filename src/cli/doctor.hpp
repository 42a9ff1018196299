// What the parts of `layermem doctor` share.
#pragma once

#include <string>

namespace layermem::cli {

/// One line of its output.
void print_check(const std::string& part, const std::string& text);

/// A recording that leaves no file. Throws Error if it cannot start.
class Trial {
 public:
  Trial();
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial();

 private:
  std::string directory_;
};

/// Prints its lines. Returns false if something that should work here does not.
bool doctor_cuda();

}  // namespace layermem::cli
