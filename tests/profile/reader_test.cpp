// Files whose checksums are right, and whose contents are not.
#include "profile/reader.hpp"

#include "profile/live_file.hpp"
#include "profile/sections.hpp"
#include "recording.hpp"

namespace layermem::profile {
namespace {

using testing::HasSubstr, testing::ThrowsMessage;

class Reader : public test::WithDirectory {
 protected:
  void expect_refusal(const Header& header, const ledger::Checkpoint& checkpoint, const std::string& cause) {
    const std::string path = directory + "/rank.lmem";
    replace_file(path, header, encode_sections(checkpoint));
    EXPECT_THAT([&] { read_file(path); }, ThrowsMessage<Error>(HasSubstr(cause)));
  }

  ledger::Checkpoint sound = ledger::Ledger().checkpoint();
};

TEST_F(Reader, RefusesAHeaderBeyondTheLimits) {
  expect_refusal({.identity = {.world_size = INT32_MAX}}, sound, "beyond layermem's limits");
  expect_refusal({.journal_events = std::uint64_t{1} << 40U}, sound, "beyond layermem's limits");
}

TEST_F(Reader, TakesNoMoreOfAJournalThanTheFileHas) {
  replace_file(directory + "/rank.lmem", {.journal_events = most_journal_events}, encode_sections(sound));
  EXPECT_THAT(read_file(directory + "/rank.lmem").damage, HasSubstr("cut short"));
}

TEST_F(Reader, RefusesFiguresThatNoLedgerCouldHaveMade) {
  ledger::Checkpoint changed = sound;
  changed.figures.spaces[0].peak_bytes = 1;
  expect_refusal({}, changed, "do not add up");
  changed.figures.spaces[0].peak_bytes = INT64_MAX;
  expect_refusal({}, changed, "too large");
  changed = sound;
  changed.figures.failures.push_back({.live_bytes = 5, .holders = {{"conv", "", {{-100, 105}}}}});
  expect_refusal({}, changed, "do not add up");
}

}  // namespace
}  // namespace layermem::profile
