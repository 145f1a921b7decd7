#include <cfenv>
#include <csignal>
#include <thread>

#include "support/solver.h"

namespace fulgur::test {
namespace {

using testing::HasSubstr;
using CHostState = Solver;

TEST_F(CHostState, LeavesTheHostsRandomNumbersAlone) {
  // NOLINTNEXTLINE(misc-predictable-rand): hosts use it
  const auto draw = [] { return std::pair(std::rand(), torch::rand({}).item<float>()); };
  seed_everything(11);
  const auto expected = draw();
  seed_everything(11);
  result_after(2, create(config()));
  EXPECT_EQ(draw(), expected);
}

TEST_F(CHostState, TrainersOfTwoThreadsEachHaveTheirOwnRandomNumbers) {
  const auto alone = result_after(4, create(config()));
  const fulgur_trainer trainer = create(config());
  train_until(trainer, 2);
  std::thread([&] { EXPECT_EQ(result_after(4, create(config())), alone); }).join();
  EXPECT_EQ(result_after(4, trainer), alone);
}

TEST_F(CHostState, LeavesTheHostItsThreadsBetweenCallsAndItsFlagsAfterwards) {
  at::set_num_threads(3);
  const fulgur_trainer first = create(config("deterministic: true, num_threads: 1"));
  const fulgur_trainer second = create(config("num_threads: 2, precision: 64-true"));
  for (const fulgur_trainer trainer : {first, second}) {
    train_until(trainer, 2);
    EXPECT_EQ(at::get_num_threads(), 3);
  }
  destroy(first);
  destroy(second);
  EXPECT_EQ(at::get_num_threads(), 3);
  EXPECT_FALSE(at::globalContext().deterministicAlgorithms());
  EXPECT_EQ(c10::get_default_dtype_as_scalartype(), at::kFloat);
}

TEST_F(CHostState, TripsNoneOfTheHostsFloatingPointTraps) {
  at::set_num_threads(1);
  const fulgur_trainer trainer = create(config());
  const Tensors huge{input_at(0) * 1e38, target_at(0)};
  constexpr int traps = FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW;
  std::feclearexcept(FE_ALL_EXCEPT);
  ::feenableexcept(traps);
  const std::string outcome = call(fulgur_train, trainer, {huge[0]}, {huge[1]});
  EXPECT_EQ(::fedisableexcept(traps), traps);
  EXPECT_EQ(std::fetestexcept(traps), 0);
  EXPECT_EQ(outcome, "ok");
  destroy(trainer);
}

TEST_F(CHostState, TwoClosuresInOneFolderEachResumeTheirOwn) {
  const std::string first = config("", "seed_everything: true");
  const std::string second = scratch / "second.yaml";
  std::filesystem::copy(first, second);
  std::vector<std::vector<float>> earlier;
  for (const bool resumes : {false, true}) {
    const std::array closures{create(first, "last"), create(second, "last"), create(first, "last")};
    for (std::size_t i = 0; i < closures.size(); ++i) {
      if (!resumes) train_until(closures[i], static_cast<std::int64_t>(i) + 1);
      if (!resumes) earlier.push_back(probe(closures[i]));
      EXPECT_EQ(step_of(closures[i]), i + 1);
      EXPECT_EQ(probe(closures[i]), earlier[i]);
    }
    std::ranges::for_each(closures, destroy);
  }
}

TEST_F(CHostState, JoinsNoLaunchersJobAndHandlesNoSignal) {
  for (const auto& [name, value] : {std::pair("RANK", "1"), {"LOCAL_RANK", "1"}, {"WORLD_SIZE", "2"}})
    ::setenv(name, value, 1);
  const fulgur_trainer trainer = create(config("strategy: ddp"));
  for (const char* name : {"RANK", "LOCAL_RANK", "WORLD_SIZE"}) ::unsetenv(name);
  train_until(trainer, 1);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) {
    struct sigaction action = {};
    ::sigaction(signal, nullptr, &action);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
  }
  destroy(trainer);
}

TEST_F(CHostState, TrainersTakeTurnsAsIfAloneAndASignalSavesEachExactly) {
  const auto config_of = [&](const std::string& seed) {
    root = scratch / seed;
    return config("handle_signals: true", "seed_everything: " + seed);
  };
  const fulgur_trainer actor = create(config_of("1"));
  const fulgur_trainer critic = create(config_of("2"));
  for (const int step : {1, 2, 3}) {
    train_until(critic, step);
    train_until(actor, step);
  }
  std::raise(SIGUSR1);
  const Tensors batch{input_at(3), target_at(3)};
  const std::array arrays{array_of(batch[0]), array_of(batch[1])};
  for (const fulgur_trainer trainer : {actor, critic}) {
    EXPECT_EQ(fulgur_train(trainer, arrays.data(), 1, &arrays[1], 1), FULGUR_INTERRUPTED);
    EXPECT_THAT(fulgur_message(), HasSubstr("SIGUSR1"));
    destroy(trainer);
  }
  for (const char* seed : {"1", "2"}) {
    const fulgur_trainer resumed = create(config_of(seed), "last");
    EXPECT_GE(step_of(resumed), 3);
    const auto result = result_after(6, resumed);
    EXPECT_EQ(result, result_after(6, create(config_of(seed))));
  }
}

}  // namespace
}  // namespace fulgur::test
