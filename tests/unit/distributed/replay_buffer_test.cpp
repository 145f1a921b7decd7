#include "support/ranks.h"

namespace fulgur::test {
namespace {

/// Gains 256 KiB with each sample. A pass has `length` of them.
struct ReplayBuffer : Stream<torch::Tensor> {
  explicit ReplayBuffer(std::int64_t samples) : length(samples) {}

  void start(const Epoch&) override { in_pass = 0; }
  bool shards_itself() const override { return true; }

  std::optional<torch::Tensor> next() override {
    if (in_pass == length) return std::nullopt;
    ++in_pass;
    return torch::full({1}, std::sin(++given + length));
  }

  State state_dict() const override {
    ++copies;
    return State::Dict{{"given", given}, {"in_pass", in_pass}, {"buffer", torch::zeros({given << 16})}};
  }

  void load_state_dict(const State& state) override {
    given = state.at("given").as<std::int64_t>();
    in_pass = state.at("in_pass").as<std::int64_t>();
  }

  std::int64_t length;
  std::int64_t given = 0;
  std::int64_t in_pass = 0;
  mutable int copies = 0;
};

TEST(ReplayBuffer, IsNotCopiedAfterEveryBatchAndResumesExactly) {
  const Scratch scratch;
  const auto folder = Trainer(on_ranks(2)).group().broadcast(scratch.path());
  int copies = 0;
  const auto train = [&](std::int64_t steps, const std::filesystem::path& from) {
    Trainer trainer(on_ranks(2, {.max_steps = steps}));
    Probe model;
    const auto buffer = std::make_shared<ReplayBuffer>(12 + 3 * trainer.global_rank());
    trainer.fit(model, DataLoader<torch::Tensor>(buffer, {}), {.ckpt_path = from});
    copies = buffer->copies;
    trainer.save_checkpoint(model, folder / (std::to_string(steps) + ".ckpt"));
    return weights_of(model);
  };
  const std::vector<double> straight = train(30, {});
  // Four until it is large, one in each later epoch, and one at the end.
  EXPECT_EQ(copies, 7);
  for (const std::int64_t steps : {2, 3, 4, 5, 11, 12, 13}) {
    train(steps, {});
    EXPECT_EQ(train(30, folder / (std::to_string(steps) + ".ckpt")), straight) << steps;
  }
}

TEST(ReplayBuffer, WithWorkersSaysHowToSpareTheCopies) {
  Probe model;
  const DataLoader<torch::Tensor> loader(std::make_shared<ReplayBuffer>(8), {.num_workers = 1});
  EXPECT_THAT(stderr_of([&] { Trainer(quiet({.max_epochs = 1})).fit(model, loader); }),
              HasSubstr("read_ahead turned off"));
}

}  // namespace
}  // namespace fulgur::test
