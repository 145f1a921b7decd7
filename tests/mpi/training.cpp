#include <thread>

#include <boost/pfr/core.hpp>

#include "distributed/access.h"
#include "distributed/channel.h"
#include "mpi/guest.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

DataLoader<Tensor> waves(std::int64_t batch_size) {
  return {numbers(36).sin(), {.batch_size = batch_size, .shuffle = true}};
}

TEST(Binding, HasTheConstantsOfTheRealHeader) {
  EXPECT_EQ(boost::pfr::structure_to_tuple(detail::MpiLibrary::loaded().constants),
            boost::pfr::structure_to_tuple(host().constants()));
}

TEST(Binding, TakesAFortranHandle) {
  const Trainer trainer(as_guest({.communicator = host().world_from_fortran()}));
  EXPECT_EQ(trainer.global_rank(), host().rank());
  EXPECT_EQ(trainer.world_size(), host().size());
}

TEST(Binding, RefusesWhatIsNoCommunicator) {
  EXPECT_ERROR("MPI_COMM_NULL", Trainer(as_guest({.communicator = host().split(-1, 0)})));
  EXPECT_ERROR("from_fortran", Trainer(as_guest({.communicator = 0})));
  EXPECT_ERROR("from_fortran", Trainer(as_guest({.communicator = static_cast<void*>(nullptr)})));
  EXPECT_ERROR("Leave devices unset", Trainer(as_guest({.devices = 7})));
}

TEST(Binding, RefusesAThreadThatMayNotCallMpi) {
  Trainer trainer(as_guest());
  const Group group = trainer.group();
  std::thread([&] {
    EXPECT_ERROR("MPI_THREAD_SERIALIZED", std::ignore = Trainer(as_guest()));
    EXPECT_ERROR("MPI_THREAD_SERIALIZED", group.barrier());
  }).join();
  EXPECT_EQ(group.all_reduce(1), host().size());
}

TEST(Binding, FreesItsDuplicates) {
  for (int i = 0; i < 10; ++i) std::ignore = Trainer(as_guest());
  EXPECT_LE(host().duplicates(), 2);
}

TEST(Guest, HasAllCollectives) {
  const Group group = Trainer(as_guest()).group();
  const int rank = host().rank();
  const int size = host().size();
  for (const std::int64_t length : {0, 1, 7, 30'001, 1'100'003}) {
    const Tensor ramp = torch::arange(length, torch::kFloat).remainder(1000);
    EXPECT_TRUE(group.all_reduce(ramp + rank).equal(ramp * size + size * (size - 1) / 2)) << length;
    EXPECT_TRUE(group.all_reduce(ramp.to(torch::kLong) - rank, Reduce::Min).equal(ramp.to(torch::kLong) - (size - 1)));
    EXPECT_TRUE(group.broadcast(ramp + rank, size - 1).equal(ramp + (size - 1)));
    EXPECT_TRUE(group.all_gather(ramp + rank).back().equal(ramp + (size - 1)));
    const auto gathered = detail::to_rank_zero(group, "a test", ramp + rank);
    EXPECT_TRUE(rank == 0 ? gathered.back().equal(ramp + (size - 1)) : gathered.empty());
  }
  EXPECT_EQ(group.all_reduce(torch::full({}, rank, torch::kBFloat16), Reduce::Max).item<int>(), size - 1);
  const Group same_parity = group.split(rank % 2);
  EXPECT_EQ(same_parity.all_reduce(1), (size + 1 - rank % 2) / 2);
  EXPECT_ERROR("out of step", rank == 0 ? group.barrier() : void(group.all_gather(1)));
}

TEST(Guest, SumsToTheSameBitsWithAndWithoutSharedMemory) {
  const Group group = Trainer(as_guest()).group();
  torch::manual_seed(host().rank());
  const Tensor terms = torch::randn({50'000});
  const Tensor by_mpi = group.all_reduce(terms);
  detail::GroupAccess::channel(group).share_memory();
  EXPECT_TRUE(group.all_reduce(terms).equal(by_mpi));
}

TEST(Guest, TrainsLikeOneProcessWhetherShardedOrNot) {
  auto alone = seeded<Wide>();
  Trainer(as_guest({.communicator = host().split(host().rank(), 0), .max_epochs = 1})).fit(alone, waves(12));
  EXPECT_FALSE(flat_weights(alone).allclose(flat_weights(seeded<Wide>()), 1e-4, 1e-6));
  for (const Strategy strategy : {Strategy::Auto, Strategy::Fsdp}) {
    auto model = seeded<Wide>();
    Trainer(as_guest({.max_epochs = 1, .strategy = strategy})).fit(model, waves(12 / host().size()));
    EXPECT_TRUE(flat_weights(model).allclose(flat_weights(alone), 1e-4, 1e-6));
  }
}

TEST(Guest, GivesVirtualRanksTheSameBits) {
  const auto train = [](const MpiCommunicator& communicator) {
    auto model = seeded<Wide>(20);
    Trainer(as_guest({.communicator = communicator, .max_epochs = 1, .virtual_ranks = 6})).fit(model, waves(2));
    return weights_of(model);
  };
  EXPECT_EQ(train(host().world()), train(host().split(host().rank(), 0)));
}

TEST(Guest, ReducesMetricsAndGathersPredictions) {
  Probe model;
  model.in_evaluation = [&](const Tensor& batch, const Step&) { model.log("mean", batch.mean(), {.sync_dist = true}); };
  Trainer trainer(as_guest());
  EXPECT_DOUBLE_EQ(trainer.validate(model, numbers_loader(11), {.verbose = false}).front().at("mean"), 5);
  EXPECT_EQ(values(torch::cat(trainer.predict(model, numbers_loader(7)))), values(numbers(7) * 2));
}

TEST(Guest, ResumesExactlyFromSavesInTheBackground) {
  for (const Strategy strategy : {Strategy::Auto, Strategy::Fsdp}) {
    const auto train = [&](const std::string& name, std::int64_t epochs) {
      auto model = seeded<Wide>(300);
      model.optimization = [&] { return optim::Adam(model.parameters()); };
      TrainerOptions options = as_guest({.max_epochs = epochs, .save_in_background = true, .strategy = strategy});
      options.default_root_dir = shared_folder() / (name + (strategy == Strategy::Fsdp ? "_sharded" : ""));
      options.enable_checkpointing = options.logger = true;
      Trainer(options).fit(model, waves(6), {.ckpt_path = "last"});
      return flat_weights(model);
    };
    train("resumed", 1);
    EXPECT_TRUE(train("resumed", 2).equal(train("straight", 2)));
  }
}

TEST(Guest, ResumesWithoutASharedDisk) {
  const auto train = [](const std::string& name, std::int64_t epochs) {
    auto model = seeded<Wide>(300);
    model.optimization = [&] { return optim::Adam(model.parameters()); };
    const bool is_alone_on_node = std::getenv("MPIR_CVAR_NOLOCAL") != nullptr;
    TrainerOptions options =
        as_guest({.max_epochs = epochs, .strategy = is_alone_on_node ? Strategy::Fsdp : Strategy::Auto});
    options.default_root_dir = "/proc/self/cwd/" + name;  // One path that is another folder for each rank.
    options.enable_checkpointing = options.logger = true;
    Trainer(options).fit(model, waves(6), {.ckpt_path = "last"});
    return flat_weights(model);
  };
  const std::filesystem::path start = std::filesystem::current_path();
  const std::filesystem::path disk = shared_folder() / std::to_string(host().rank());
  std::filesystem::create_directories(disk);
  std::filesystem::current_path(disk);
  train("resumed", 1);
  EXPECT_TRUE(train("resumed", 2).equal(train("straight", 2)));
  EXPECT_FALSE(exists(disk / "resumed/fulgur_logs/version_1"));
  EXPECT_EQ(is_empty(disk), host().rank() != 0);
  std::filesystem::current_path(start);
}

TEST(Guest, TrainsOnSomeRanksWhileTheOthersGoOn) {
  const bool trains = host().rank() > 0;
  const MpiCommunicator backwards = host().split(trains ? 0 : -1, -host().rank());
  if (trains) {
    auto model = seeded<Probe>();
    Trainer trainer(as_guest({.communicator = backwards, .max_epochs = 1}));
    host().free_split();
    EXPECT_EQ(trainer.global_rank(), host().size() - 1 - host().rank());
    EXPECT_EQ(Tuner(trainer).lr_find(model, waves(2), {.num_training = 5}).lr.size(), 5);
    trainer.fit(model, waves(2));
    expect_same_on_all(trainer.group(), weights_of(model));
  }
  expect_host_unharmed();
}

TEST(Guest, TrainsAnotherModelInEachGroup) {
  const int color = host().rank() % 2;
  auto model = seeded<Wide>(4 + color);
  Trainer trainer(as_guest({.communicator = host().split(color, 0), .max_steps = 3 + color}));
  trainer.fit(model, waves(2));
  EXPECT_EQ(trainer.global_step(), 3 + color);
  expect_same_on_all(trainer.group(), weights_of(model));
}

TEST(Guest, ShardsOneOfTheTrainingsThatTakeTurns) {
  const auto train = [](Strategy strategy) {
    auto actor = seeded<Wide>(300);
    auto critic = seeded<Wide>(300);
    Trainer first(as_guest({.strategy = strategy}));
    Trainer second(as_guest());
    auto acting = first.start(actor);
    if (strategy == Strategy::Fsdp)
      EXPECT_ERROR("Shard only one", std::ignore = Trainer(as_guest({.strategy = strategy})).start(critic));
    auto judging = second.start(critic);
    for (auto* training : {&acting, &judging, &acting, &judging}) training->step(numbers(2) + host().rank());
    acting.finish();
    judging.finish();
    return torch::cat({flat_weights(actor), flat_weights(critic)});
  };
  EXPECT_TRUE(train(Strategy::Fsdp).allclose(train(Strategy::Auto), 1e-4, 1e-6));
}

TEST(Guest, EvaluatesAndSavesBetweenSteps) {
  struct Predictor : Wide {
    using Wide::Wide;
    Tensor predict_step(const Tensor& batch, const Step&) override { return wide(first(batch)); }
  };
  for (const TrainerOptions& options : {TrainerOptions{.accumulate_grad_batches = 2}, {.strategy = Strategy::Fsdp}}) {
    const auto train = [&](bool evaluates) {
      auto model = seeded<Predictor>(300);
      model.in_evaluation = [&](const Tensor& batch, const Step&) {
        model.log("mean", batch.mean(), {.sync_dist = true});
      };
      Trainer trainer(as_guest(options));
      auto training = trainer.start(model);
      for (int step = 0; step < 4; ++step) {
        training.step(torch::rand({2, 1}));
        EXPECT_EQ(host().sum(1), host().size());
        if (!evaluates) continue;
        const Tensor all = torch::cat(trainer.predict(model, numbers_loader(5)));
        EXPECT_TRUE(training.predict(numbers(5)).cpu().allclose(all, 1e-4, 1e-4));
        EXPECT_DOUBLE_EQ(trainer.validate(model, numbers_loader(5), {.verbose = false}).front().at("mean"), 2);
        const auto path = shared_folder() / (std::to_string(options.accumulate_grad_batches * 10 + step) + ".ckpt");
        trainer.save_checkpoint(model, path);
        EXPECT_TRUE(std::filesystem::exists(path));
      }
      training.finish();
      return flat_weights(model);
    };
    EXPECT_TRUE(train(true).equal(train(false)));
  }
}

}  // namespace
}  // namespace fulgur::test
