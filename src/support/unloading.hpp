// What layermem's own sources tell the core about libraries.
#pragma once

#include <layermem/layermem.h>

/// A library has been unloaded, so its addresses may come to be another's. It neither allocates nor waits.
extern "C" LAYERMEM_API void layermem_on_unload();
