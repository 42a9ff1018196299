// Files whose checksums are right, and whose contents are not.
#include "profile/reader.hpp"

#include "ledger/script.hpp"
#include "profile/check.hpp"
#include "profile/live_file.hpp"
#include "profile/sections.hpp"
#include "recording.hpp"

#include <random>

namespace layermem::profile {
namespace {

using testing::HasSubstr, testing::ThrowsMessage;

class Reader : public test::WithDirectory {
 protected:
  void expect_refusal(const Header& header, const ledger::SavedState& state, const std::string& cause) {
    const std::string path = directory + "/rank.lmem";
    replace_file(path, header, encode_sections(state));
    EXPECT_THAT([&] { read_file(path); }, ThrowsMessage<Error>(HasSubstr(cause)));
  }

  ledger::SavedState sound = ledger::Ledger().state();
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
  ledger::SavedState changed = sound;
  changed.figures.spaces[0].peak_bytes = 1;
  expect_refusal({}, changed, "do not add up");
  changed.figures.spaces[0].peak_bytes = INT64_MAX;
  expect_refusal({}, changed, "too large");
  changed = sound;
  Failure& failure = changed.figures.failures.emplace_back();
  failure.live_bytes = 5;
  failure.holders.emplace_back().bytes = {{-100, 105}};
  expect_refusal({}, changed, "do not add up");
}

TEST_F(Reader, AcceptsWhateverAProgramsMistakesMake) {
  using journal::Kind;
  constexpr std::array kinds{Kind::alloc,        Kind::free,          Kind::system_alloc, Kind::system_free,
                             Kind::system_unmap, Kind::segment_alloc, Kind::segment_free, Kind::declare,
                             Kind::enter,        Kind::exit,          Kind::end_step,     Kind::failure,
                             Kind::system_move};
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    test::Script script;
    script.layer("a.b");
    for (int i = 0; i < 300; ++i) {
      const Kind kind = kinds.at(random() % kinds.size());
      const std::uint64_t address = 4096 * (1 + random() % 12),
                          bytes = kind == Kind::enter ? random() % 3 : 4096 * (random() % 6);
      script.add({address,
                  bytes,
                  {static_cast<std::uint32_t>(random() % 3), kind, 0, static_cast<std::uint8_t>(random() % 5)}});
      if (random() % 100 == 0) script.cut();
    }
    EXPECT_NO_THROW(check(script.state())) << seed;
  }
}

}  // namespace
}  // namespace layermem::profile
