#pragma once

namespace layermem::api {

/// Once. The exit status tells a program that gave up after a failed allocation from one that recovered.
void watch_exit_status();

}  // namespace layermem::api
