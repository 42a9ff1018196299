// The adapter as one unit, because nearly all of the time to compile it goes into PyTorch's headers.

// As in LibTorch itself. Without it, its headers check fields that its code has never set.
#ifndef NDEBUG
#define NDEBUG
#endif

// NOLINTBEGIN(bugprone-suspicious-include)
#include "allocator.cpp"
#include "backward.cpp"
#include "calls.cpp"
#include "casts.cpp"
#include "compiled.cpp"
#include "lines.cpp"
#include "operators.cpp"
#include "tensors.cpp"
#include "watch.cpp"
// NOLINTEND(bugprone-suspicious-include)
