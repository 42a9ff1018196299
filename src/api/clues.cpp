#include <layermem/clues.h>

#include "api/guarded.hpp"

using layermem::recorder::Recorder, layermem::recorder::Session;

int layermem_take_new_leak(size_t* untracked_bytes) {
  std::optional<layermem::Bytes> untracked;
  layermem::api::guarded(
      [&] { Recorder::instance().ask([&](Session& session) { untracked = session.take_new_leak(); }); });
  if (untracked_bytes != nullptr) *untracked_bytes = untracked.value_or(0);
  return untracked ? 1 : 0;
}

size_t layermem_live_blocks(layermem_block* blocks, size_t capacity, size_t least_bytes, int only_leaked) {
  using namespace layermem;
  size_t count = 0;
  const auto take = [&](std::uint64_t address, const ledger::BlockPart& part, std::uint64_t step) {
    if (count == capacity || std::cmp_less(Bytes{part.bytes}, least_bytes)) return;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    blocks[count++] = {reinterpret_cast<const void*>(address), static_cast<size_t>(part.bytes), step, part.layer,
                       static_cast<layermem_role>(part.role)};
  };
  if (blocks == nullptr) return 0;
  api::guarded([&] {
    Recorder::instance().ask([&](Session& session) {
      session.with_settled([&](ledger::Ledger& ledger) { ledger.for_each_block(only_leaked != 0, take); });
    });
  });
  return count;
}

void layermem_add_clue(const layermem_clue* clue) {
  using namespace layermem;
  using recorder::bounded;
  constexpr size_t most_layers = 8192;
  if (!recorder::gate.ring.is_open() || clue == nullptr || clue->size < sizeof *clue || clue->space > UINT8_MAX) return;
  api::with_metadata([&](recorder::Registry& /*registry*/, const recorder::Registry::Append& append) {
    const auto amount = [](size_t bytes) { return static_cast<Bytes>(std::min<size_t>(bytes, ledger::largest_block)); };
    journal::ClueMetadata metadata{
        static_cast<SpaceId>(clue->space),
        reinterpret_cast<std::uintptr_t>(clue->address),
        {bounded(clue->topic), bounded(clue->cause), bounded(clue->name), bounded(clue->place), "", amount(clue->bytes),
         amount(clue->used_bytes), clue->count},
        {},
        clue->explains_untracked != 0};
    for (size_t i = 0; clue->layers != nullptr && i < std::min(clue->layer_count, most_layers); ++i)
      metadata.layers.push_back(LayerId{clue->layers[i]});
    write_metadata(metadata, append);
  });
}

void layermem_add_child(int pid, unsigned start_seconds) {
  layermem::api::guarded(
      [&] { Recorder::instance().ask([&](Session& session) { session.host_parts().add_child(pid, start_seconds); }); });
}
