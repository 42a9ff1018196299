#include "support/cgroup.hpp"

#include "recording.hpp"
#include "support/proc.hpp"

#include <fstream>

namespace layermem {
namespace {

/// A tree that stands in for /proc/self and /sys/fs/cgroup.
class Cgroups : public test::WithDirectory {
 protected:
  void put(const std::string& name, const std::string& text) {
    const std::filesystem::path path = directory + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }
};

TEST_F(Cgroups, Version2HasALimitAtAnyLevelAndItsCacheIsNotInUse) {
  put("cgroup", "0::/job/task\n");
  put("mountinfo", "30 1 0:26 / " + directory + "/fs rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  put("fs/job/memory.max", "1000\n");
  put("fs/job/memory.current", "900\n");
  put("fs/job/memory.stat", "anon 500\nfile 400\ninactive_anon 1\ninactive_file 100\nactive_file 200\n");
  put("fs/job/task/memory.max", "max\n");
  put("fs/job/task/memory.events", "oom 5\noom_kill 2\noom_group_kill 0\n");
  const std::vector<Cgroup> cgroups = cgroups_of(directory);
  ASSERT_EQ(cgroups.size(), 3);
  EXPECT_EQ(std::tuple(cgroups[0].limit(), cgroups[1].limit(), cgroups[2].limit()),
            std::tuple(std::nullopt, 1000, std::nullopt));
  EXPECT_EQ(cgroups[1].usage(), 600);
  EXPECT_EQ(memory_kills_in(cgroups[2].directory), 2);
}

TEST_F(Cgroups, Version2IsLimitedByTheLowerOfMaxAndHigh) {
  const Cgroup cgroup{directory, true};
  put("memory.max", "max\n");
  put("memory.high", "700\n");
  EXPECT_EQ(cgroup.limit(), 700);
  put("memory.max", "500\n");
  EXPECT_EQ(cgroup.limit(), 500);
  put("memory.high", "max\n");
  EXPECT_EQ(cgroup.limit(), 500);
}

TEST_F(Cgroups, Version1WinsBeside2AndKnowsOfAncestorsOutsideAContainer) {
  put("cgroup", "4:cpu,memory:/docker/1\n0::/\n");
  put("mountinfo", "46 36 0:42 / /nowhere rw - cgroup2 cgroup2 rw\n40 36 0:36 /docker/1 " + directory +
                       "/a\\040b rw - cgroup cgroup rw,cpu,memory\n");
  put("a b/memory.limit_in_bytes", "9223372036854771712\n");
  put("a b/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n");
  const std::vector<Cgroup> cgroups = cgroups_of(directory);
  ASSERT_EQ(cgroups.size(), 1);
  EXPECT_EQ(std::tuple(cgroups[0].limit(), cgroups[0].usage()), std::tuple(std::nullopt, std::nullopt));
  put("a b/memory.stat", "hierarchical_memory_limit 4096\n");
  EXPECT_EQ(cgroups[0].limit(), 4096);
  EXPECT_EQ(memory_kills_in(cgroups[0].directory), 3);
}

TEST_F(Cgroups, ThereMayBeNone) { EXPECT_TRUE(cgroups_of(directory).empty()); }

}  // namespace
}  // namespace layermem
