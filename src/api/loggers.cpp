#include "api/loggers.hpp"

#include "api/guarded.hpp"
#include "api/log_entries.hpp"
#include "model/statistics.hpp"
#include "support/text.hpp"

#include <absl/functional/function_ref.h>
#include <cxxabi.h>

#include <deque>

namespace layermem::api {
namespace {

struct Logger {
  std::shared_ptr<Log> log;
  std::uint64_t every = 0;
  bool is_own = false;
  Windows steps{};                             // that it has not had
  std::map<std::string, std::uint64_t> had{};  // each window's last ordinal; a flush shows some before they are settled
};

struct Record {
  std::shared_ptr<Log> log;
  bool is_own = false;
  std::string window;
  Entries entries;
  std::vector<const char*> keys{};
  std::vector<double> values{};
  layermem_record for_c{};
};

/// Its lock is that of metadata. No logger runs under it, because one may wait for Python's.
struct Loggers {
  std::map<std::uint32_t, Logger> all;
  std::uint32_t last_id = 0;
  recorder::Ended latest;  // without its windows
  std::deque<Record> due;
  bool delivering = false;

  void make_record(const Logger& logger, const std::string& window, const Windows& figures) {
    Record& record = due.emplace_back(
        Record{logger.log, logger.is_own, window, entries_of(latest.metrics, figures, latest.world_size)});
    for (const auto& [key, value] : record.entries) {
      record.keys.push_back(key.c_str());
      record.values.push_back(value);
    }
    record.for_c = {
        sizeof record.for_c, latest.rank,  latest.world_size,  record.window.c_str(), figures.first + figures.count - 1,
        figures.count,       figures.step, record.keys.size(), record.keys.data(),    record.values.data()};
  }

  void flush_steps(Logger& logger) {
    if (logger.steps.count != 0) make_record(logger, own_windows[step_window], std::exchange(logger.steps, {}));
  }

  void take(Logger& logger, const ledger::EndedWindow& window) {
    std::uint64_t& had = logger.had[window.name];
    const std::uint64_t last = window.figures.first + window.figures.count - 1;
    if (last <= had) return;
    had = last;
    if (window.name == own_windows[run_window]) flush_steps(logger);
    if (window.name != own_windows[step_window]) return make_record(logger, window.name, window.figures);
    join(logger.steps, window.figures, latest.metrics);
    if (logger.every != 0 && had % logger.every == 0) flush_steps(logger);
  }
};

constinit std::atomic<bool> is_busy = false, has_unsettled_edge = false, has_had_callers_logger = false;

void with_loggers(absl::FunctionRef<void(Loggers&)> work) {
  static auto* const loggers = new Loggers;
  recorder::Recorder::instance().with_metadata([&](auto&&... /*unused*/) {
    work(*loggers);
    is_busy = !loggers->all.empty() || !loggers->due.empty();
  });
}

void deliver(const Record& record) {
  const auto say_once = [](const char* cause) {
    static constinit std::atomic<bool> said = false;
    if (!said.exchange(true))
      if_memory_allows([&] { warn(std::string("a logger failed, and the job goes on: ") + cause); });
  };
  try {
    (*record.log)(record.for_c);
  } catch (const abi::__forced_unwind&) {  // the thread is being cancelled
    throw;
  } catch (const std::exception& failure) {
    say_once(failure.what());
  } catch (...) {
    say_once("it threw");
  }
}

}  // namespace

std::uint32_t add_logger(Log log, std::uint64_t every, bool is_own) {
  if (!is_own) has_had_callers_logger = true;
  std::uint32_t id = 0;
  with_loggers([&](Loggers& loggers) {
    loggers.all[id = ++loggers.last_id] = {std::make_shared<Log>(std::move(log)), every, is_own};
  });
  return id;
}

void warn_unless_python_logs() {
  const auto check = [has_checked = false](const layermem_record& record) mutable {
    if (record.step == 0 || std::exchange(has_checked, true) || has_had_callers_logger) return;
    if_memory_allows([] {
      warn("--log: tensorboard and wandb need PyTorch, under the layermem command that pip installs; use jsonl here");
    });
  };
  add_logger(check, 1, true);
}

void forget_loggers() {
  if (!is_busy) return;
  with_loggers([](Loggers& loggers) {
    loggers.all.clear();
    loggers.latest = {};
  });
}

bool has_loggers() { return is_busy.load(std::memory_order_relaxed); }
void tell_loggers_of_edge() { has_unsettled_edge.store(true, std::memory_order_relaxed); }

void collect_records(const recorder::Ended& ended, bool at_stop) {
  if (!has_loggers()) return;
  with_loggers([&](Loggers& loggers) {
    // Threads that end steps at once may come out of order.
    const auto age = [](const recorder::Ended& each) { return std::pair(each.discards, each.metrics.size()); };
    if (ended.discards > loggers.latest.discards) {
      for (auto& [id, logger] : loggers.all) loggers.flush_steps(logger);
    }
    if (age(ended) >= age(loggers.latest))
      loggers.latest = {ended.rank, ended.world_size, ended.metrics, ended.discards};
    for (auto& [id, logger] : loggers.all) {
      for (const ledger::EndedWindow& window : ended.windows) {
        if (ended.discards == loggers.latest.discards) loggers.take(logger, window);
      }
    }
    if (at_stop) {
      loggers.all.clear();
      loggers.latest = {};
    }
  });
}

void deliver_records(bool exiting) {
  if (!has_loggers()) return;
  const int error = errno;
  // A deque keeps its first element in place while others are added.
  for (const Record* record = nullptr;;) {
    const bool had_one = std::exchange(record, nullptr) != nullptr;
    if_memory_allows([&] {
      with_loggers([&](Loggers& loggers) {
        if (had_one) loggers.due.pop_front();
        if (!had_one && loggers.delivering) return;
        loggers.delivering = !loggers.due.empty();
        if (loggers.delivering) record = &loggers.due.front();
      });
    });
    if (record == nullptr) break;
    if (record->is_own || !exiting) deliver(*record);
  }
  errno = error;
}

}  // namespace layermem::api

uint32_t layermem_add_logger(void (*log)(const layermem_record* record, void* data), void* data, uint64_t every) {
  using namespace layermem::api;
  std::uint32_t id = 0;
  if (log == nullptr || !is_recording()) return id;
  if_memory_allows([&] { id = add_logger([=](const layermem_record& record) { log(&record, data); }, every, false); });
  return id;
}

void layermem_flush_logger(uint32_t logger) {
  using namespace layermem::api;
  if (!is_recording()) return;
  if_memory_allows([&] {
    if (has_unsettled_edge.exchange(false))
      collect_records(layermem::recorder::Recorder::instance().ended_so_far(), false);
    with_loggers([&](Loggers& loggers) {
      if (const auto found = loggers.all.find(logger); found != loggers.all.end()) loggers.flush_steps(found->second);
    });
  });
  deliver_records(false);
}
