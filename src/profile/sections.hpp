// A saved state's bytes. Each of its sections ends in a hash of its own, so that damage costs only the sections it
// hits.
#pragma once

#include "ledger/ledger.hpp"

namespace layermem::profile {

/// Without its parts and turns.
std::string encode_sections(ledger::SavedState state);

/// These give `emit` one small section at a time.
using Emit = std::function<void(std::string_view)>;
void emit_parts(ledger::BlockTable& blocks, const Emit& emit);
void emit_turn(journal::Events turn, const Emit& emit);
/// No fewer than `emit_parts` gives.
std::uint64_t bytes_of_parts(const ledger::BlockTable& blocks);

/// The sections of one saved state, before the first damaged one. Empty if that is the figures.
std::string_view sound_sections(std::string_view bytes);

/// Throws Error if `bytes` is malformed, or its figures are none that a ledger could have made.
ledger::SavedState decode_sections(std::string_view bytes);

}  // namespace layermem::profile
