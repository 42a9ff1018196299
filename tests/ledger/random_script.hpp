// A program of the naive model, as events.
#pragma once

#include "ledger/naive_model.hpp"
#include "ledger/script.hpp"

namespace layermem::test {

/// With `system`, the malloc source reports the blocks in place of a framework. The line of an action is its number,
/// from 1.
inline Script script_of(const Program& program, bool system = false, Script script = {}) {
  std::map<std::size_t, std::uint64_t> calls;
  for (std::size_t t = 0; t < program.size(); ++t) {
    const Action& action = program[t];
    script.thread = action.thread + 1;
    if (action.kind == Action::alloc || action.kind == Action::system_alloc) script.go_to(t + 1);
    switch (action.kind) {
      case Action::alloc:
        script.add(system ? Kind::system_alloc : Kind::alloc, action.address, action.bytes);
        break;
      case Action::free:
        script.add(system ? Kind::system_free : Kind::free, action.address);
        break;
      case Action::system_alloc:
        script.add(Kind::system_alloc, action.address, action.bytes);
        break;
      case Action::system_free:
        script.add(Kind::system_free, action.address);
        break;
      case Action::system_unmap:
        script.add(Kind::system_unmap, action.address, action.bytes);
        break;
      case Action::segment_alloc:
        script.add(Kind::segment_alloc, action.address, action.bytes);
        break;
      case Action::segment_free:
        script.add(Kind::segment_free, action.address, action.bytes);
        break;
      case Action::declare:
        script.declare(action.address, action.bytes, action.layer, action.role);
        break;
      case Action::enter:
        calls[t] = script.enter(action.layer, action.phase);
        break;
      case Action::exit:
        script.exit(calls[action.entered]);
        break;
      case Action::end_step:
        script.end_step();
        break;
      case Action::cut:
        script.cut();
        break;
    }
  }
  return script;
}

}  // namespace layermem::test
