#pragma once

#include "recorder/recorder.hpp"

namespace layermem::api {

inline bool is_recording() { return recorder::gate.ring.is_open() && recorder::this_thread.inside == 0; }

/// The same, but it notices a thread that has left layermem by a longjmp, which would otherwise be ignored for ever.
[[gnu::always_inline]] inline bool is_recording_again() {
  return recorder::gate.ring.is_open() &&
         (recorder::this_thread.inside == 0 || recorder::has_jumped_out(recorder::stack_frame()));
}

/// Runs `work` as layermem's own. If it throws, the recording ends and the job goes on.
/// It is not run by a signal handler that interrupted layermem; even a stop can be left out, as the file is always
/// whole.
template <class Work>
void guarded(Work&& work) {
  if (recorder::this_thread.inside != 0) return;
  recorder::with_cancel_deferred([&]() noexcept {
    const recorder::RecorderWork own;
    try {
      work();
    } catch (const std::exception& error) {
      if (recorder::gate.ring.is_open()) recorder::Recorder::instance().give_up(error.what());
    }
  });
}

/// For work that the recording can do without, when the job has taken all memory.
template <class Work>
void if_memory_allows(Work&& work) {
  guarded([&] {
    try {
      work();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    }
  });
}

template <class Write>
void with_metadata(Write&& write) {
  guarded([&] { recorder::Recorder::instance().with_metadata(write); });
}

/// As snprintf would.
inline std::size_t copy_out(std::string_view text, char* buffer, std::size_t size) {
  if (buffer != nullptr && size != 0) buffer[text.copy(buffer, size - 1)] = '\0';
  return text.size();
}

}  // namespace layermem::api
