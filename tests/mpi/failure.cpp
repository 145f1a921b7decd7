#include <csignal>
#include <thread>

#include "distributed/access.h"
#include "distributed/channel.h"
#include "mpi/guest.h"

namespace fulgur::test {
namespace {

bool is_last_rank() { return host().rank() == host().size() - 1; }

void break_down() { throw Error("the simulator broke"); }

/// Steps as a solver does, which talks to its neighbours in between. Returns the step that threw, and the message.
std::pair<int, std::string> first_failure(Trainer& trainer, Probe& model) {
  int step = -1;
  const std::string message = error_of([&] {
    auto training = trainer.start(model);
    for (step = 0; step < 4; ++step) {
      EXPECT_EQ(host().sum(step), step * host().size());
      training.step(numbers(2));
    }
    training.finish();
  });
  return {step, message};
}

TEST(Failure, OfOneRankThrowsOnAllFromTheSameCall) {
  using Hook = std::function<void(Context&, const Event&)> LambdaCallbackOptions::*;
  const std::vector<std::pair<Hook, int>> hooks{{&LambdaCallbackOptions::setup, -1},
                                                {&LambdaCallbackOptions::on_train_batch_start, 0},
                                                {&LambdaCallbackOptions::on_before_backward, 0},
                                                {&LambdaCallbackOptions::on_train_batch_end, 0},
                                                {&LambdaCallbackOptions::teardown, 4}};
  for (const Strategy strategy : {Strategy::Auto, Strategy::Fsdp}) {
    for (const auto& [hook, step] : hooks) {
      auto model = seeded<Wide>(600);
      Trainer trainer(as_guest({.strategy = strategy}));
      LambdaCallbackOptions faulty;
      if (is_last_rank()) faulty.*hook = [](Context&, const Event&) { break_down(); };
      trainer.add<LambdaCallback>(faulty);
      EXPECT_THAT(first_failure(trainer, model), Pair(step, HasSubstr("the simulator broke")));
      EXPECT_ERROR("can't go on, because rank", trainer.fit(model, numbers_loader(6)));
      EXPECT_NO_THROW(Trainer(as_guest({.max_steps = 1, .strategy = strategy})).fit(model, numbers_loader(6)));
    }
  }
  expect_host_unharmed();
}

TEST(Failure, CountsOnlyFromTheCallInWhichItHappened) {
  for (int round = 0; round < 5; ++round) {
    Probe model;
    Trainer trainer(as_guest());
    model.in_training = [](const torch::Tensor&, const Step& step) {
      if (step.batch_idx == 2 && is_last_rank()) break_down();
    };
    auto training = trainer.start(model);
    training.step(numbers(2));
    training.step(numbers(2));
    EXPECT_ERROR("the simulator broke", training.step(numbers(2)));
  }
}

TEST(Failure, OfAllRanksLeavesTheSolverRunning) {
  Probe model;
  Trainer trainer(as_guest());
  model.in_training = [](const torch::Tensor&, const Step& step) {
    if (step.batch_idx == 1) break_down();
  };
  EXPECT_THAT(first_failure(trainer, model), Pair(1, "the simulator broke"));
  // The ranks of a job that Fulgur runs would be ended by now.
  if (std::getenv("FULGUR_TEST_LINGER")) std::this_thread::sleep_for(std::chrono::seconds(5));
  expect_host_unharmed();
}

TEST(Failure, OfOneRanksOptionsThrowsFromAllConstructors) {
  EXPECT_ERROR("max_steps is -5", Trainer(as_guest({.max_steps = is_last_rank() ? -5 : 1})));
  expect_host_unharmed();
}

TEST(Failure, ToSaveThrowsOnAllRanks) {
  Probe model;
  Trainer trainer(as_guest());
  EXPECT_ERROR("/dev/null", trainer.save_checkpoint(model, "/dev/null/model.ckpt"));
  expect_host_unharmed();
}

TEST(Failure, ReachesARankThatWaitsForAShardedSave) {
  auto model = seeded<Wide>(300);
  Trainer trainer(as_guest({.save_in_background = true, .strategy = Strategy::Fsdp}));
  trainer.add<LambdaCallback>({.on_save_checkpoint = [](Context&, const Event&) {
    if (is_last_rank()) break_down();
  }});
  auto training = trainer.start(model);
  training.step(numbers(2));
  EXPECT_ERROR("the simulator broke", trainer.save_checkpoint(model, shared_folder() / "model.ckpt"));
}

TEST(Failure, IsADroppedTrainingOrTrainer) {
  Probe model;
  {
    Trainer trainer(as_guest());
    auto training = trainer.start(model);
    if (!is_last_rank()) EXPECT_ERROR("without finish()", training.step(numbers(2)));
  }
  {
    Trainer trainer(as_guest());
    if (!is_last_rank()) EXPECT_ERROR("has destroyed its Trainer", trainer.fit(model, numbers_loader(6)));
  }
  expect_host_unharmed();
}

TEST(Failure, IsARankThatStaysAwayForTheTimeout) {
  EXPECT_EQ(host().sum(1), host().size());
  Trainer trainer(as_guest({.rank_timeout = std::chrono::seconds(2)}));
  // Messages of this size stay pending until they are received.
  detail::Channel& channel = detail::GroupAccess::channel(trainer.group());
  const torch::Tensor large = torch::ones({1'000'000});
  if (!is_last_rank()) EXPECT_ERROR("rank_timeout of 2 s", channel.start_reduce(large, Reduce::Sum).wait());
  expect_host_unharmed();
}

TEST(Failure, OfOneTrainerSparesAnother) {
  Probe actor;
  Probe critic;
  Trainer first(as_guest());
  Trainer second(as_guest());
  actor.in_training = [](const torch::Tensor&, const Step&) {
    if (host().rank() == 0) break_down();
  };
  auto acting = first.start(actor);
  auto judging = second.start(critic);
  EXPECT_ERROR("the simulator broke", acting.step(numbers(2)));
  judging.step(numbers(2) + host().rank());
  judging.finish();
  expect_same_on_all(second.group(), weights_of(critic));
}

volatile std::sig_atomic_t noted_by_solver = 0;

TEST(Guest, OnASignalSavesAllTrainersAndTellsTheSolver) {
  const auto earlier = std::signal(SIGUSR1, [](int) { noted_by_solver = 1; });
  {
    Probe actor;
    Probe critic;
    Trainer first(as_guest({.default_root_dir = shared_folder() / "actor"}));
    // Its groups are parts of the first one's.
    const int color = host().rank() % 2;
    const auto critics_folder = shared_folder() / ("critic" + std::to_string(color));
    Trainer second(as_guest({.communicator = host().split(color, 0), .default_root_dir = critics_folder}));
    auto acting = first.start(actor);
    auto judging = second.start(critic);
    judging.step(numbers(2));
    if (is_last_rank()) std::raise(SIGUSR1);
    EXPECT_THROW(acting.step(numbers(2)), Interrupted);
    EXPECT_EQ(noted_by_solver, is_last_rank() ? 1 : 0);
    for (const auto& folder : {shared_folder() / "actor", critics_folder})
      EXPECT_EQ(load_file(folder / "checkpoints/interrupted.ckpt").at("global_step").as<int>(), 1);
    EXPECT_THROW(judging.step(numbers(2)), Interrupted);
    EXPECT_EQ(first.group().all_reduce(1), host().size());
  }
  std::signal(SIGUSR1, earlier);
}

// These end the job's use of MPI, and so each is run by itself.

void stop_and_write_restart_file(std::optional<bool> auto_requeue) {
  Probe model;
  Trainer trainer(as_guest({.auto_requeue = auto_requeue}));
  auto training = trainer.start(model, {.ckpt_path = "last"});
  std::raise(SIGUSR1);
  EXPECT_THROW(training.step(numbers(2)), Interrupted);
  if (is_last_rank()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    write_file("./restart", "whole");
  }
}

TEST(Last, AsksForNoRequeue) { stop_and_write_restart_file(std::nullopt); }
TEST(Last, AsksForARequeue) { stop_and_write_restart_file(true); }

TEST(Last, FinalizesWhileOthersTrain) {
  Probe model;
  Trainer trainer(as_guest());
  auto training = trainer.start(model);
  if (!is_last_rank()) EXPECT_ERROR("rank", training.step(numbers(2)));
  host().finalize();
}

TEST(Last, LeavesARankOut) {
  if (!is_last_rank()) EXPECT_ERROR("MPI_Comm_split", Trainer(as_guest({.rank_timeout = std::chrono::seconds(1)})));
  host().finalize();
}

}  // namespace
}  // namespace fulgur::test
