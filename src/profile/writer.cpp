#include "profile/writer.hpp"

#include "profile/sections.hpp"
#include "support/launcher.hpp"
#include "support/text.hpp"

#include <absl/strings/str_format.h>
#include <sys/mman.h>
#include <unistd.h>

namespace layermem::profile {

Writer::Writer(std::string directory, const Identity& identity, std::uint64_t journal_events, ledger::Ledger& first,
               std::uint64_t position, const Heartbeat& heartbeat)
    : directory_(std::move(directory)), file_(directory_, identity, 0666) {
  place_journal(journal_events);
  set_heartbeat(heartbeat);
  write(first, {nullptr, position, position}, true);
  set_identity(identity);
}

void Writer::Unmap::operator()(void* address) const { munmap(address, bytes); }

void Writer::place_journal(std::uint64_t events) {
  if (const std::string chosen = expand_home(environment("LAYERMEM_JOURNAL_DIR")); !chosen.empty()) {
    try {
      make_directory(chosen, "journal");
      map_local_journal(std::filesystem::absolute(chosen), events);
    } catch (const Error& error) {
      if (identity().origin != Origin::helper) warn(std::string("LAYERMEM_JOURNAL_DIR is not used: ") + error.what());
    }
  }
  if (journal_.empty()) journal_ = file_.map_journal(events);
  for (const std::string& usual : {environment("TMPDIR"), std::string("/tmp"), std::string("/dev/shm")}) {
    try {
      if (journal_.empty() && usual.starts_with('/')) map_local_journal(usual, events);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): there are other places
    }
  }
  if (!journal_.empty()) return;

  const std::size_t bytes = events * sizeof(journal::Event);
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) fail(directory_, "map a journal", errno);
  madvise(address, bytes, MADV_DONTFORK);
  memory_ = {address, {bytes}};
  journal_ = {static_cast<journal::Event*>(address), events};
}

void Writer::map_local_journal(const std::string& directory, std::uint64_t events) try {
  if (directory.size() + 64 > heartbeat_.journal.size()) throw Error(directory + ": the path is too long");
  journal_ = local_.emplace(directory, identity(), 0600).map_journal(events);
  if (journal_.empty()) throw Error(directory + ": its file system cannot be mapped safely");
  local_directory_ = directory;
} catch (const Error&) {
  local_.reset();
  throw;
}

std::string Writer::free_name() const {
  // The programs that one process becomes through exec replace each other's file.
  if (identity().origin != Origin::participant) {
    return absl::StrFormat("%s/program-%s-%d%s", directory_, host_name(), identity().pid, std::string(extension));
  }
  for (int copy = 1;; ++copy) {
    std::string name = absl::StrFormat("%s/rank-%d-%s-%d%s%s", directory_, identity().rank, host_name(), identity().pid,
                                       copy == 1 ? "" : "-" + std::to_string(copy), std::string(extension));
    if (name == path() || access(name.c_str(), F_OK) != 0) return name;
  }
}

void Writer::set_identity(const Identity& identity) {
  file_.set_identity(identity);
  if (local_) local_->set_identity(identity);
  if (identity.origin == Origin::helper) return;
  const std::string name = free_name();
  if (local_) {
    local_->rename(absl::StrFormat("%s/layermem-%016x.journal", local_directory_, hash(name)));
    set_path(heartbeat_.journal, local_->path());
    file_.write_heartbeat(heartbeat_);
  }
  file_.rename(name);
}

void Writer::write(ledger::Ledger& ledger, journal::Events turn, bool publish) {
  check_not_deleted();
  // With many live blocks, sites or layers, writing them all at each turn would make every event dear. So turns are
  // added to the saved state as they are, until that has tripled.
  const std::uint64_t turn_bytes = (turn.end - turn.begin) * sizeof(journal::Event);
  const std::uint64_t part_bytes = bytes_of_parts(ledger.blocks());
  const bool is_bulky = ledger.bulk_bytes() > turn_bytes;
  const Header& header = primary().header();
  const bool has_room = header.state_offset >= end_of_journal(header);  // the first may lie before the journal
  if (!publish && is_bulky && has_room && header.state_bytes + turn_bytes <= 3 * whole_bytes_) {
    primary().extend_state([&](const Emit& emit) { emit_turn(turn, emit); }, turn.end);
    return;
  }
  const std::string bytes = encode_sections(ledger.state_to_continue());
  const auto chunks = [&](const Emit& emit) {
    emit(bytes);
    emit_parts(ledger.blocks(), emit);
  };
  primary().write_state(chunks, bytes.size() + part_bytes, turn.end);
  whole_bytes_ = primary().header().state_bytes;
  if (local_ && publish) file_.write_state(chunks, bytes.size() + part_bytes, turn.end);
  if (!has_journal() && publish) file_.write_heartbeat(heartbeat_);
}

ledger::SavedState Writer::read() { return decode_sections(primary().read_state()); }

void Writer::set_heartbeat(const Heartbeat& heartbeat) {
  const auto journal = heartbeat_.journal;
  heartbeat_ = heartbeat;
  heartbeat_.journal = journal;
  if (!memory_) primary().write_heartbeat(heartbeat_);
}

void Writer::check_not_deleted() {
  if (file_.is_deleted()) throw Error(path() + ": the profile has been deleted");
  if (local_ && local_->is_deleted() && !std::exchange(warned_, true)) {
    warn(local_->path() + ": the journal has been deleted; if the job dies, its latest events are lost");
  }
}

void Writer::finish(ledger::SavedState state) {
  if (identity().origin == Origin::helper) return;
  check_not_deleted();
  replace_file(path(), {.identity = identity()}, encode_sections(std::move(state)));
  if (local_) unlink(local_->path().c_str());
}

void Writer::mark_stopped_early() {
  if (local_ && file_.is_deleted()) unlink(local_->path().c_str());
  if (local_ && !local_->is_deleted()) local_->mark_stopped_early();
  file_.mark_stopped_early();
}

void Writer::let_go() {
  file_.let_go();
  if (local_) local_->let_go();
}

}  // namespace layermem::profile
