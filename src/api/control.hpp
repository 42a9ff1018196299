#pragma once

#include <layermem/source.h>

namespace layermem::api {

/// Starts what must wait until the program itself calls layermem, unless that is running.
void attach();

/// Lets observers and monitors measure.
void before_edge(layermem_edge edge);

}  // namespace layermem::api
