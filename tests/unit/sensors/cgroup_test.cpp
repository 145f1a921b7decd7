#include "sensors/catalogue.h"
#include "sensors/host_sampler.h"
#include "support/checks.h"
#include "support/statistics.h"

namespace fulgur::test {
namespace {

using detail::HostSampler;

constexpr const char* no_v1_limit = "9223372036854771712";

auto limit_and_use(double limit, double used) {
  return ElementsAre(Pair("container_memory_limit_bytes", limit), Pair("container_memory_used_bytes", used));
}

class CgroupTest : public ::testing::Test {
 protected:
  void join(const std::string& groups, const std::string& mounts) const {
    write_file(root / "proc/self/cgroup", groups);
    write_file(root / "proc/self/mountinfo", "20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n" + mounts);
  }

  void join_v2(const std::string& group) const {
    join("0::" + group + '\n', "30 20 0:26 / /cg rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n");
  }

  /// 100 bytes of what is `charged` are idle cache.
  void make_v2(const std::filesystem::path& folder, const std::string& limit, int charged) const {
    write_file(root / folder / "memory.max", limit + '\n');
    write_file(root / folder / "memory.current", std::to_string(charged) + '\n');
    write_file(root / folder / "memory.stat", "anon 5\nactive_file 7\ninactive_file 100\n");
  }

  void make_v1(const std::filesystem::path& folder, const std::string& limit, const std::string& inherited,
               int charged) const {
    write_file(root / folder / "memory.limit_in_bytes", limit + '\n');
    write_file(root / folder / "memory.usage_in_bytes", std::to_string(charged) + '\n');
    write_file(root / folder / "memory.stat",
               "inactive_file 3\nhierarchical_memory_limit " + inherited + "\ntotal_inactive_file 100\n");
  }

  static Scalars sample(HostSampler sampler) {
    Scalars readings = sampler.sample();
    readings.erase("process_cpu_percent");
    return readings;
  }

  Scalars sample() const { return sample(HostSampler(root.path())); }

  Scratch root;
};

TEST_F(CgroupTest, ReadsAContainerWithItsOwnNamespace) {
  join_v2("/");
  make_v2("cg", "4000", 900);
  EXPECT_THAT(sample(), limit_and_use(4000, 800));
  for (const auto& [key, value] : sample()) EXPECT_NE(detail::find_statistic(key), nullptr) << key;
}

TEST_F(CgroupTest, TheLowestLimitAboveTheProcessBindsIt) {
  join_v2("/slurm/job:7/step/task");
  make_v2("cg/slurm", "9000", 5000);
  make_v2("cg/slurm/job:7", "4000", 3000);
  make_v2("cg/slurm/job:7/step", "4000", 2000);
  make_v2("cg/slurm/job:7/step/task", "max", 1000);
  EXPECT_THAT(sample(), limit_and_use(4000, 2900));
}

TEST_F(CgroupTest, FollowsALimitThatChanges) {
  join_v2("/pod");
  make_v2("cg/pod", "4000", 900);
  const HostSampler sampler(root.path());
  make_v2("cg/pod", "8000", 50);
  EXPECT_THAT(sample(sampler), limit_and_use(8000, 0));
  make_v2("cg/pod", "max", 50);
  EXPECT_THAT(sample(sampler), IsEmpty());
}

TEST_F(CgroupTest, Version1WinsWhereItHasTheMemoryController) {
  join("0::/job\n5:cpu,cpuacct:/other\n4:blkio,memory:/job\n",
       "30 20 0:26 / /unified rw - cgroup2 cgroup2 rw\n31 20 0:27 / /cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
       "32 20 0:28 / /my\\040memory rw - cgroup cgroup rw,blkio,memory\n");
  make_v2("unified/job", "1000", 500);
  make_v1("my memory", no_v1_limit, no_v1_limit, 7000);
  make_v1("my memory/job", "4000", "4000", 900);
  EXPECT_THAT(sample(), limit_and_use(4000, 800));
}

TEST_F(CgroupTest, Version1SeesALimitAboveTheMountedGroup) {
  join("4:memory:/task/container\n", "32 20 0:28 /task/container /cg ro - cgroup cgroup rw,memory\n");
  make_v1("cg", no_v1_limit, "4000", 900);
  EXPECT_THAT(sample(), limit_and_use(4000, 800));
}

TEST_F(CgroupTest, AMountNeedsNoSource) {
  join("4:memory:/\n", "32 20 0:28 / /a\\134040 rw - cgroup  rw,memory\n");
  make_v1("a\\040", "4000", "4000", 900);
  EXPECT_THAT(sample(), limit_and_use(4000, 800));
}

TEST_F(CgroupTest, WithoutALimitThereAreNoReadings) {
  EXPECT_THAT(sample(), IsEmpty());
  join_v2("/");
  make_v2("cg", "max", 900);
  EXPECT_THAT(sample(), IsEmpty());
  join("4:memory:/\n", "32 20 0:28 / /cg rw - cgroup cgroup rw,memory\n");
  make_v1("cg", no_v1_limit, no_v1_limit, 900);
  EXPECT_THAT(sample(), IsEmpty());
}

TEST_F(CgroupTest, AnotherGroupsLimitIsNotTakenForOurs) {
  make_v2("cg", "4000", 900);
  join("0::/ours\n", "30 20 0:26 /theirs /cg rw - cgroup2 cgroup2 rw\n");
  EXPECT_THAT(sample(), IsEmpty());
  join_v2("/../outside");
  EXPECT_THAT(sample(), IsEmpty());
  join("0:\n::\n0::/\n", "- cgroup2 a b\n30 20 0:26 / /cg rw - cgroup2\n");
  EXPECT_THAT(sample(), IsEmpty());
}

}  // namespace
}  // namespace fulgur::test
