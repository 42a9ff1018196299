#pragma once

#include "recorder/recorder.hpp"

namespace layermem::api {

/// Runs `work` as layermem's own. If it throws, the recording ends and the job goes on.
/// It is not run by a signal handler that interrupted layermem; even a stop can be left out, as the file is always
/// whole.
template <class Work>
void guarded(Work&& work) noexcept {
  if (recorder::this_thread.inside != 0) return;
  const recorder::OwnWork own;
  try {
    work();
  } catch (const std::exception& error) {
    if (recorder::gate.ring.is_open()) recorder::Recorder::instance().give_up(error.what());
  }
}

}  // namespace layermem::api
