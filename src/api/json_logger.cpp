// The logger of JSON Lines.
#include "api/guarded.hpp"
#include "api/loggers.hpp"
#include "profile/file.hpp"
#include "support/proc.hpp"
#include "support/text.hpp"

#include <fcntl.h>
#include <nlohmann/json.hpp>

namespace layermem::api {
namespace {

namespace fs = std::filesystem;

std::string as_json_line(const layermem_record& record) {
  using Json = nlohmann::ordered_json;
  Json line = {{"window", record.window}, {"ordinal", record.ordinal}, {"count", record.count},
               {"step", record.step},     {"rank", record.rank},       {"time", static_cast<double>(now_ns()) / 1e9}};
  const Json own = line;
  for (std::size_t i = 0; i < record.entries; ++i) {
    line[(own.contains(record.keys[i]) ? "metric/" : "") + std::string(record.keys[i])] = record.values[i];
  }
  return line.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

class JsonLines {
 public:
  explicit JsonLines(fs::path chosen) : chosen_(std::move(chosen)) {}

  /// After a failure it says so, and writes no more.
  void write(const layermem_record& record) try {
    if (has_failed_) return;
    if (!file_) open(record);
    if (file_) file_->write(as_json_line(record), file_->size());
  } catch (const Error& error) {
    has_failed_ = true;
    warn(std::string(error.what()) + "; this log ends, and the job goes on");
  }

 private:
  /// Not before the first record, since the rank may be set late. A helper process has no profile, and no log.
  void open(const layermem_record& record) {
    fs::path path = chosen_;
    const std::string rank = "rank-" + std::to_string(record.rank);
    if (path.empty()) {
      const fs::path profile = recorder::Recorder::instance().path();
      const bool was_idle = record.step == 0 && record.window == std::string_view("run");
      if (profile.empty() || (was_idle && !profile.filename().string().starts_with("rank"))) return;
      path = profile.parent_path() / (rank + ".jsonl");
    } else if (record.rank != 0) {
      path.replace_extension(rank + path.extension().string());
    }
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    file_.emplace(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666), path);
  }

  fs::path chosen_;
  std::optional<profile::File> file_;
  bool has_failed_ = false;
};

std::uint32_t add_json_logger(const std::string& path, std::uint64_t every) {
  const auto lines = std::make_shared<JsonLines>(path.empty() ? path : output_directory(path));
  return add_logger([lines](const layermem_record& record) { if_memory_allows([&] { lines->write(record); }); }, every,
                    true);
}

}  // namespace

void add_wanted_loggers() {
  auto wanted = loggers_variable();
  if (wanted.erase("jsonl") != 0) add_json_logger("", log_every_variable());
  if (!wanted.empty()) warn_unless_python_logs();
}

}  // namespace layermem::api

uint32_t layermem_log_json(const char* path, uint64_t every) {
  using namespace layermem::api;
  std::uint32_t id = 0;
  if (is_recording()) if_memory_allows([&] { id = add_json_logger(path == nullptr ? "" : path, every); });
  return id;
}
