#pragma once

#include "recorder/recorder.hpp"

namespace layermem::api {

/// Runs `work` as layermem's own. If it throws, the recording ends and the job goes on.
template <class Work>
void guarded(Work&& work) noexcept {
  const recorder::OwnWork own;
  try {
    work();
  } catch (const std::exception& error) {
    if (recorder::gate.ring.is_open()) recorder::Recorder::instance().give_up(error.what());
  }
}

}  // namespace layermem::api
