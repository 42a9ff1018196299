// The loggers of <layermem/monitor.h>.
#pragma once

#include "recorder/session.hpp"

#include <layermem/monitor.h>

#include <functional>

namespace layermem::api {

using Log = std::function<void(const layermem_record&)>;

// Call these inside OwnWork.

/// `is_own` says that it may run while the process exits. Returns its id.
std::uint32_t add_logger(Log log, std::uint64_t every, bool is_own);
/// After the first step, if the Python package has not added the loggers that LAYERMEM_LOG names.
void warn_unless_python_logs();
/// A recording begins.
void forget_loggers();
bool has_loggers();
/// Makes the records that are due. At stop all are, and the loggers go.
void collect_records(const recorder::Ended& ended, bool at_stop);

/// Call it outside OwnWork. If another thread is at it, that one takes these records too.
void deliver_records(bool exiting);

/// A window may have ended in the part of the step that is not settled.
void tell_loggers_of_edge();

/// Inside OwnWork. Does the library's part of what LAYERMEM_LOG asks for.
void add_wanted_loggers();

}  // namespace layermem::api
