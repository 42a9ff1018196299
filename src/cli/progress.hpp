// A bar on standard error, if that is a terminal and the work takes over a second.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace layermem::cli {

/// It is gone from the screen once it is destroyed. Write nothing to the terminal until then.
class Progress {
 public:
  explicit Progress(std::string task);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// With `all` under 2, the bar only shows that work goes on.
  void set(std::string task, std::size_t done = 0, std::size_t all = 0);

 private:
  void draw_until_done();

  int terminal_ = -1;
  std::mutex mutex_;
  std::condition_variable finished_;
  bool is_done_ = false;
  std::string task_;
  std::size_t done_ = 0, all_ = 0;
  std::thread thread_;
};

}  // namespace layermem::cli
