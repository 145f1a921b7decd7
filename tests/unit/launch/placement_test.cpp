#include "launch/placement.h"

#include <cstdlib>
#include <map>

#include "launch/slurm.h"
#include "support/checks.h"

namespace fulgur::test {
namespace {

using detail::Placement;
using Variables = std::map<std::string, std::string>;
using ::testing::_;
using ::testing::FieldsAre;

Placement placed(const Variables& variables, const detail::JobShape& shape = {}) {
  for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
  const std::shared_ptr<void> unset(nullptr, [&](void*) {
    for (const auto& [name, value] : variables) ::unsetenv(name.c_str());
  });
  return detail::find_placement(shape);
}

constexpr auto guest = Placement::Role::Launched;
constexpr auto leader = Placement::Role::Leader;

TEST(Placement, WithoutALauncherLeadsItsNode) {
  EXPECT_THAT(placed({}, {.ranks = 3}), FieldsAre(leader, 0, 3, 0, 3, "127.0.0.1", 0, false));
  EXPECT_THAT(placed({{"NODE_RANK", "1"}, {"MASTER_ADDR", "head"}}, {.ranks = 4, .nodes = 2}),
              FieldsAre(leader, 4, 8, 0, 4, "head", 29500, false));
  EXPECT_ERROR("NODE_RANK", placed({}, {.nodes = 2}));
  EXPECT_ERROR("MASTER_ADDR is not set", placed({{"NODE_RANK", "0"}}, {.nodes = 2}));
}

TEST(Placement, JoinsTorchrun) {
  const Variables torchrun{{"RANK", "3"},
                           {"WORLD_SIZE", "4"},
                           {"LOCAL_RANK", "1"},
                           {"LOCAL_WORLD_SIZE", "2"},
                           {"MASTER_ADDR", "head"},
                           {"MASTER_PORT", "77"},
                           {"TORCHELASTIC_RUN_ID", "x"},
                           {"TORCHELASTIC_USE_AGENT_STORE", "True"}};
  EXPECT_THAT(placed(torchrun), FieldsAre(guest, 3, 4, 1, 2, "head", 77, true));
  EXPECT_EQ(placed(torchrun, {.ranks = 2, .nodes = 2}).size, 4);
  EXPECT_EQ(placed(torchrun, {.ranks = 1}).size, 1);
  EXPECT_ERROR("torchrun has started 4 processes, 2 of them on this node", placed(torchrun, {.ranks = 3}));
  EXPECT_ERROR("RANK is \"x\"", placed({{"RANK", "x"}, {"WORLD_SIZE", "2"}}));
}

TEST(Placement, JoinsMpirunOnLoopbackWhenThereIsOneNode) {
  EXPECT_THAT(placed({{"OMPI_COMM_WORLD_RANK", "1"},
                      {"OMPI_COMM_WORLD_SIZE", "2"},
                      {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
                      {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"},
                      {"MASTER_ADDR", "head"}}),
              FieldsAre(guest, 1, 2, 1, 2, "127.0.0.1", 29500, false));
  EXPECT_EQ(placed({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}, {"MPI_LOCALRANKID", "1"}, {"MPI_LOCALNRANKS", "2"}}).rank, 1);
}

TEST(Placement, JoinsSrunButNotABatchScript) {
  Variables slurm{{"SLURM_JOB_ID", "12"},
                  {"SLURM_NTASKS", "5"},
                  {"SLURM_PROCID", "4"},
                  {"SLURM_LOCALID", "0"},
                  {"SLURM_NODEID", "2"}};
  EXPECT_EQ(placed(slurm).size, 1);
  slurm.insert(
      {{"SLURM_STEP_NUM_TASKS", "5"}, {"SLURM_STEP_TASKS_PER_NODE", "2(x2),1"}, {"SLURM_STEP_NODELIST", "gpu[07-09]"}});
  EXPECT_THAT(placed(slurm), FieldsAre(guest, 4, 5, 0, 1, "gpu07", _, false));
  slurm["SLURM_STEP_TASKS_PER_NODE"] = "1(x5)";
  EXPECT_THAT(placed(slurm, {.ranks = 2}), FieldsAre(leader, 8, 10, 0, 2, "gpu07", _, false));
}

TEST(Slurm, ListsAreRead) {
  EXPECT_EQ(detail::first_host("a-1,b"), "a-1");
  EXPECT_EQ(detail::first_host("rack[2,4]-n[01-16].ib,other"), "rack2-n01.ib");
  EXPECT_EQ(detail::tasks_on_node("4(x2),3", 1), 4);
  EXPECT_EQ(detail::tasks_on_node("4(x2),3", 3), std::nullopt);
}

}  // namespace
}  // namespace fulgur::test
