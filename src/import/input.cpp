#include "import/input.hpp"

#include "support/sizes.hpp"

#include <layermem/report.hpp>

#include <cstring>

namespace layermem::importing {
namespace {

void check_file_size(std::uint64_t bytes) {
  if (bytes <= most_file_bytes) return;
  throw Error("it has more than " + format_size(most_file_bytes) + ", which is layermem's limit; lower max_entries");
}

[[noreturn]] void refuse_as_short() { throw Error("it is cut short; dump or copy it again"); }

[[noreturn]] void refuse_as_unreadable() { throw Error("cannot read: " + std::generic_category().message(errno)); }

}  // namespace

Input::Input(const std::filesystem::path& path) : file_(gzopen(path.c_str(), "rbe"), gzclose) {
  if (!file_) refuse_as_unreadable();
  std::error_code error;
  if (const std::uintmax_t size = std::filesystem::file_size(path, error); !error) check_file_size(size);
  buffer_.resize(2 * most_taken);
}

void Input::finish() {
  for (next_ = end_; read_more();) next_ = end_;
}

void Input::refill(std::size_t count) {
  while (end_ - next_ < count) {
    if (!read_more()) refuse_as_short();
  }
}

bool Input::read_more() {
  std::memmove(buffer_.data(), buffer_.data() + next_, end_ - next_);
  end_ -= std::exchange(next_, 0);
  const int count = gzread(file_.get(), &buffer_[end_], most_taken);
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) refuse_as_unreadable();
  if (status == Z_BUF_ERROR) refuse_as_short();
  if (count < 0) throw Error("its gzip data is damaged");
  end_ += count;
  read_ += count;
  check_file_size(read_);
  return count != 0;
}

}  // namespace layermem::importing
