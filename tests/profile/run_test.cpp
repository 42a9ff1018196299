#include "profile/run.hpp"

#include "profile/writer.hpp"
#include "recording.hpp"

namespace layermem::profile {
namespace {

using testing::ElementsAre;

class Runs : public test::WithDirectory {
 protected:
  /// Each file is younger than the one before, and its process id is its number.
  void write(const std::string& run, int rank, int world_size, std::uint64_t job = 0,
             Origin origin = Origin::participant, std::uint32_t parent = 0) {
    std::filesystem::create_directories(directory + "/" + run);
    ++files_;
    ledger::Ledger empty;
    const Writer writer(directory + "/" + run, {rank, world_size, origin, 0, 0, files_, job, files_, {parent}}, 16,
                        empty, 1);
  }

  std::vector<int> found(const std::string& below = "") {
    std::vector<int> numbers;
    for (const auto& [rank, path] : find_run(directory + below).by_rank) {
      const std::string name = path.stem();
      numbers.push_back(std::stoi(name.substr(name.rfind('-') + 1)));
    }
    return numbers;
  }

 private:
  std::uint32_t files_ = 0;
};

TEST_F(Runs, TheNewestRunIsReadUnlessAnotherIsNamed) {
  write("z", 0, 1);
  write("a", 0, 1);
  EXPECT_THAT(found(), ElementsAre(2));
  EXPECT_THAT(found("/z"), ElementsAre(1));
}

TEST_F(Runs, JobsThatShareADirectoryAreNeverMerged) {
  write("run", 0, 2, 7);
  write("run", 1, 2, 7);
  write("run", 1, 2, 8);
  EXPECT_THAT(found(), ElementsAre(3));
  EXPECT_THAT(find_run(directory).missing_ranks, ElementsAre(0));
  EXPECT_THAT(find_run(directory).notices, ElementsAre(testing::HasSubstr("left out 2 profiles")));
}

TEST_F(Runs, ARankThatComesAgainBeginsAnotherJob) {
  for (const int rank : {0, 1, 2, 1, 0}) write("run", rank, 3);
  EXPECT_THAT(found(), ElementsAre(5, 4));
}

TEST_F(Runs, AHelperLeavesNoFileAndALauncherIsNoRank) {
  write("run", 0, 1, 0, Origin::helper);
  EXPECT_TRUE(std::filesystem::is_empty(directory + "/run"));
  write("run", 0, 1, 7, Origin::launched);
  write("run", 0, 1, 0, Origin::program);
  EXPECT_THAT(found(), ElementsAre(2));
}

TEST_F(Runs, NeitherARanksShellNorItsSubprocessIsARankButOneThatEndedEarlyIs) {
  write("run", 0, 2, 7, Origin::launched);
  write("run", 1, 2, 7, Origin::launched);
  write("run", 0, 2, 7, Origin::participant, 1);
  write("run", 0, 2, 7, Origin::participant, 3);
  EXPECT_THAT(found(), ElementsAre(3, 2));
}

TEST_F(Runs, AScriptThatSpawnsRanksIsNoneOfThem) {
  write("run", 0, 1);
  for (const int rank : {0, 1}) write("run", rank, 2, 0, Origin::participant, 1);
  EXPECT_THAT(found(), ElementsAre(2, 3));
}

TEST_F(Runs, AnOlderRunNeverHidesANewerOne) {
  write("run", 0, 1, 7);
  write("run", 0, 1, 7, Origin::program);
  EXPECT_THAT(found(), ElementsAre(2));
}

}  // namespace
}  // namespace layermem::profile
