// Reads a pickle of plain data, in protocols 2 to 5. It has no way to import or call what a file names.
#pragma once

#include "import/input.hpp"
#include "import/objects.hpp"

namespace layermem::importing {

/// A container that refers to itself finds there what it held at that point. Texts are cut at `Input::most_taken`.
/// Throws Error for anything but None, numbers, texts, bytes, tuples, lists, sets and dicts.
Value read_pickle(Input& input, Objects& objects);

}  // namespace layermem::importing
