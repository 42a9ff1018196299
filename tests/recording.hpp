// A fixture with a scratch directory, for tests that record through the public API.
#pragma once

#include "figures.hpp"

#include <layermem/layermem.hpp>

#include <cstdlib>
#include <filesystem>

namespace layermem::test {

inline const void* at(std::uint64_t address) { return reinterpret_cast<const void*>(address); }

class WithDirectory : public testing::Test {
 protected:
  WithDirectory() : directory(testing::TempDir() + "layermem-XXXXXX") {
    if (mkdtemp(directory.data()) == nullptr) throw std::runtime_error("no scratch directory");
  }
  ~WithDirectory() override {
    layermem_stop();
    unsetenv("LAYERMEM_JOURNAL_EVENTS");
    std::filesystem::remove_all(directory);
  }

  void start(int journal_events = 0) {
    setenv("LAYERMEM_JOURNAL_EVENTS", journal_events == 0 ? "" : std::to_string(journal_events).c_str(), 1);
    ASSERT_EQ(layermem_start(directory.c_str()), 0);
  }

  /// Stops, and reads the file.
  RankFigures finish(const ReportOptions& options = {}) {
    EXPECT_EQ(layermem_stop(), 0);
    return Report::load(directory, options).ranks().at(0);
  }

  std::string directory;
};

}  // namespace layermem::test
