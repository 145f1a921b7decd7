#include "support/by_class.h"
#include "support/ranks.h"

namespace fulgur::test {
namespace {

TEST(RankAgreement, ValuesByClassCoverAllRanks) {
  ByClass model;
  Trainer trainer(on_ranks(2, {.log_every_n_steps = 1, .max_epochs = 1}));
  trainer.fit(model, numbers_loader(8, 2), numbers_loader(8, 3));
  expect_values_by_class(trainer.callback_metrics(), "train_", "_epoch");
  expect_values_by_class(trainer.callback_metrics(), "val_");
}

TEST(RankAgreement, AllSkipAStepThatIsNotFiniteOnOne) {
  for (const Strategy strategy : {Strategy::Ddp, Strategy::Fsdp}) {
    const auto fit = [&](const std::vector<float>& data) {
      Trainer trainer(on_ranks(2, {.max_epochs = 1, .skip_nonfinite_steps = true, .strategy = strategy}));
      Probe model;
      trainer.fit(model, DataLoader(torch::tensor(data).unsqueeze(1), {}));
      return std::pair(weights_of(model), trainer.callback_metrics().at("skipped_steps"));
    };
    EXPECT_THAT(fit({1, 2, 3, NAN, 5, 6}), Pair(fit({1, 2, 5, 6}).first, 1));
  }
}

}  // namespace
}  // namespace fulgur::test
