#include "recorder/session.hpp"

namespace layermem::recorder {

using Cut = ledger::Ledger::Cut;

Session::Session(journal::Ring& ring, std::uint64_t position, ledger::Ledger ledger, const std::string& directory,
                 const profile::Identity& identity, std::uint64_t journal_events)
    : ring_(ring),
      ledger_(std::move(ledger)),
      file_(directory, identity, journal_events, ledger_.checkpoint(), position),
      checkpointed_(position),
      settled_(position) {
  ring_.open(file_.journal(), position);
}

void Session::settle(std::uint64_t end) {
  if (end <= settled_) return;
  ledger_.settle(ring_.read(settled_, end), Cut::journal_full);
  settled_ = end;
}

void Session::make_room() {
  if (!ring_.is_full()) return;
  if (settled_ == checkpointed_) {
    // A system block's next event may say that it is a pool's or a framework's, so the two are not parted.
    const std::uint64_t head = ring_.head();
    settle(ring_.read(head - 1, head)[head - 1].stamp.kind == journal::Kind::system_alloc ? head - 1 : head);
  }
  checkpoint();
}

void Session::end_step(std::uint64_t end) {
  settle(end);
  if (!file_.has_journal() && std::chrono::steady_clock::now() >= next_checkpoint_) checkpoint();
}

void Session::checkpoint() {
  next_checkpoint_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  file_.write(ledger_.checkpoint(), settled_);
  checkpointed_ = settled_;
  ring_.recycle(settled_);
}

bool Session::cancel_free(std::uint8_t space, std::uint64_t address) {
  const journal::Events events = ring_.read(settled_, ring_.head());
  for (std::uint64_t position = events.end; position-- > events.begin;) {
    const journal::Event& event = events[position];
    const bool frees =
        event.stamp.kind == journal::Kind::system_free || event.stamp.kind == journal::Kind::system_unmap;
    if (frees && event.address == address && event.stamp.space == space) {
      ring_.cancel(position);
      return true;
    }
  }
  return false;
}

RankFigures Session::figures() const {
  const std::uint64_t head = ring_.head();
  if (head == settled_) return identified(ledger_.figures());
  ledger::Ledger copy = ledger_;
  copy.settle(ring_.read(settled_, head), Cut::end);
  return identified(copy.figures());
}

RankFigures Session::finish(std::uint64_t end) {
  ledger_.settle(ring_.read(settled_, end), Cut::end);
  ledger::Checkpoint checkpoint = ledger_.checkpoint();
  file_.finish(checkpoint);
  return identified(std::move(checkpoint.figures));
}

RankFigures Session::identified(RankFigures figures) const {
  figures.rank = file_.identity().rank;
  figures.world_size = file_.identity().world_size;
  return figures;
}

}  // namespace layermem::recorder
