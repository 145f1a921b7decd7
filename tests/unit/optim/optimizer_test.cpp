#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;
namespace to = torch::optim;
using Params = std::vector<Tensor>;
using Make = std::function<Shared<optim::Optimizer>(const Params&)>;

/// Takes some steps with parameters of mixed types and layouts. One gets its first gradient late, and one a gradient
/// whose strides differ from its own.
Params trained(const Make& make) {
  torch::manual_seed(0);
  Params params{torch::randn({4, 5}), torch::randn({2, 3, 4, 4}).contiguous(torch::MemoryFormat::ChannelsLast),
                torch::randn({7}, torch::kDouble), torch::randn({3}), torch::randn({4, 6}).slice(1, 0, 6, 2)};
  for (const Tensor& param : params) param.requires_grad_();
  const auto optimizer = make(params);
  for (int step = 0; step < 6; ++step) {
    for (const Tensor& param : params) param.mutable_grad() = torch::randn(param.sizes(), param.dtype());
    if (step < 2) params[3].mutable_grad().reset();
    optimizer->step();
  }
  return params;
}

void expect_same_training(const Make& ours, const Make& theirs) {
  const Params left = trained(ours);
  const Params right = trained(theirs);
  for (std::size_t i = 0; i < left.size(); ++i)
    EXPECT_TRUE(left[i].allclose(right[i], 1e-5, 1e-6)) << "parameter " << i;
}

template <class Ours>
Make ours(typename Ours::Options options) {
  return [options](const Params& params) { return Ours(params, options); };
}

template <class Theirs>
Make libtorch(const auto& options) {
  return [options](const Params& params) { return optim::Adapter(std::make_shared<Theirs>(params, options)); };
}

TEST(Optimizers, FusedAndPlainPathsAgreeWithLibTorch) {
  for (const bool fused : {true, false}) {
    expect_same_training(
        ours<optim::SGD>({.dampening = 0.3, .fused = fused, .lr = 0.1, .momentum = 0.9, .weight_decay = 0.1}),
        libtorch<to::SGD>(to::SGDOptions(0.1).dampening(0.3).momentum(0.9).weight_decay(0.1)));
    expect_same_training(ours<optim::SGD>({.fused = fused, .lr = 0.1, .momentum = 0.9, .nesterov = true}),
                         libtorch<to::SGD>(to::SGDOptions(0.1).momentum(0.9).nesterov(true)));
    expect_same_training(ours<optim::Adam>({.amsgrad = true, .fused = fused, .lr = 0.1, .weight_decay = 0.1}),
                         libtorch<to::Adam>(to::AdamOptions(0.1).amsgrad(true).weight_decay(0.1)));
    expect_same_training(ours<optim::AdamW>({.fused = fused, .lr = 0.1}), libtorch<to::AdamW>(to::AdamWOptions(0.1)));
  }
  expect_same_training(ours<optim::RMSprop>({.centered = true, .momentum = 0.5, .weight_decay = 0.1}),
                       libtorch<to::RMSprop>(to::RMSpropOptions().centered(true).momentum(0.5).weight_decay(0.1)));
  expect_same_training(ours<optim::Adagrad>({.initial_accumulator_value = 0.5, .lr_decay = 0.1}),
                       libtorch<to::Adagrad>(to::AdagradOptions().initial_accumulator_value(0.5).lr_decay(0.1)));
}

// The kernels treat whole vectors of elements otherwise than the few that are left over.
TEST(Optimizers, FusedKernelsMoveEveryElementOfEveryType) {
  const std::vector<std::function<Make(bool)>> kinds{
      [](bool fused) { return ours<optim::SGD>({.fused = fused, .lr = 0.25}); },
      [](bool fused) { return ours<optim::SGD>({.fused = fused, .lr = 0.25, .momentum = 0.5, .weight_decay = 0.25}); },
      [](bool fused) { return ours<optim::Adam>({.amsgrad = true, .eps = 1e-3, .fused = fused, .lr = 0.25}); },
      [](bool fused) { return ours<optim::AdamW>({.eps = 1e-3, .fused = fused, .lr = 0.25, .weight_decay = 0.25}); }};
  const auto moved = [](const Make& make, torch::Dtype type) {
    const Tensor param = torch::ones({100}, type).requires_grad_();
    const auto optimizer = make({param});
    for (int step = 0; step < 3; ++step) {
      param.mutable_grad() = torch::linspace(0.5, 1, 100).to(type);
      optimizer->step();
    }
    return values(param);
  };
  for (const auto& kind : kinds) {
    const std::vector<double> exact = moved(kind(false), torch::kDouble);
    for (const torch::Dtype type : {torch::kBFloat16, torch::kHalf, torch::kFloat, torch::kDouble})
      EXPECT_THAT(moved(kind(true), type), ::testing::Pointwise(DoubleNear(0.02), exact)) << type;
  }
}

TEST(Optimizers, SparseGradientsUpdateLikeDenseOnes) {
  const auto table_after = [](const Make& make, bool sparse) {
    const Tensor table = torch::ones({5, 2}).requires_grad_();
    const auto optimizer = make({table});
    for (int step = 0; step < 3; ++step) {
      optimizer->zero_grad();
      torch::embedding(table, torch::tensor({1, 1, step}), -1, false, sparse).square().sum().backward();
      optim::clip_grad_norm(*optimizer, 1);
      optimizer->step();
    }
    return table;
  };
  for (const Make& make : {ours<optim::SGD>({.lr = 0.1, .momentum = 0.5}), ours<optim::Adagrad>({})}) {
    EXPECT_TRUE(table_after(make, true).allclose(table_after(make, false)));
  }
  EXPECT_ERROR("Adam: a gradient is sparse", table_after(ours<optim::Adam>({}), true));
}

TEST(Optimizers, AComplexParameterIsAPairOfRealOnes) {
  const Tensor real = torch::randn({3, 2}).requires_grad_();
  const Tensor complex = torch::view_as_complex(real.detach().clone()).requires_grad_();
  real.mutable_grad() = torch::randn({3, 2});
  complex.mutable_grad() = torch::view_as_complex(real.grad());
  optim::AdamW({real, complex}, {.lr = 0.1}).step();
  EXPECT_TRUE(torch::view_as_real(complex).allclose(real));
}

TEST(Optimizers, GroupsHaveTheirOwnOptionsAndTiedParametersMoveOnce) {
  const Tensor slow = torch::zeros({1}).requires_grad_();
  const Tensor fast = torch::zeros({1}).requires_grad_();
  optim::SGD sgd({slow, slow}, {.lr = 1});
  sgd.add_param_group({fast}, {.lr = 8, .maximize = true}, "head");
  (slow + fast).backward();
  sgd.step();
  EXPECT_THAT(values(torch::cat({slow, fast})), ElementsAre(-1, 8));
  EXPECT_ERROR("in two groups", sgd.add_param_group({fast}, {}));
}

TEST(Optimizers, AutogradNoticesAFusedUpdate) {
  const Tensor weight = torch::ones({1}).requires_grad_();
  const Tensor stale = weight.square();
  weight.mutable_grad() = torch::ones({1});
  optim::Adam({weight}).step();
  EXPECT_THROW(stale.backward(), c10::Error);
}

TEST(Optimizers, BadUseIsExplained) {
  const Tensor weight = torch::ones({1}).requires_grad_();
  EXPECT_ERROR("SGD: there are no parameters", optim::SGD({}));
  EXPECT_ERROR("result of a computation", optim::SGD({weight * 2}));
  EXPECT_ERROR("AdamW: lr is -1", optim::AdamW({weight}, {.lr = -1}));
  EXPECT_ERROR("a beta is 1", optim::Adam({weight}, {.betas = {0.9, 1}}));
  EXPECT_ERROR("nesterov", optim::SGD({weight}, {.nesterov = true}));
  EXPECT_ERROR("no loss to search along", optim::Adapter(std::make_shared<to::LBFGS>(Params{weight})).step());
}

TEST(Adapter, LBFGSFitsALineInOneStep) {
  Probe model;
  model.optimization = [&] { return optim::Adapter(std::make_shared<to::LBFGS>(model.parameters())); };
  int evaluations = 0;
  model.in_training = [&](auto&&...) { ++evaluations; };
  Trainer trainer(quiet({.max_steps = 1}));
  trainer.fit(model, numbers_loader(4, 4));
  EXPECT_LT(model.loss_on(numbers(4)).item<double>(), 1e-6);
  EXPECT_GT(evaluations, 1);
  EXPECT_EQ(trainer.global_step(), 1);
}

TEST(Adapter, ExposesNameAndOptions) {
  optim::Adapter adam(std::make_shared<to::Adam>(Params{torch::ones({1})}, to::AdamOptions().weight_decay(0.5)));
  adam.set_momentum(0, 0.25);
  EXPECT_EQ(adam.name(), "Adam");
  EXPECT_EQ(adam.momentum(0), 0.25);
  EXPECT_EQ(adam.weight_decay(0), 0.5);
}

struct SignOptions {
  double lr = 1;
};

struct SignDescent : optim::BasicOptimizer<SignOptions> {
  explicit SignDescent(Params params) { add_param_group(std::move(params), {}); }

  void update(const Options& options, const std::vector<optim::Slot>& slots) override {
    for (const optim::Slot& slot : slots) slot.param.sub_(slot.param.grad().sign(), options.lr);
  }
};

TEST(Optimizers, AUsersOwnWorksWithSchedulers) {
  Probe model;
  model.layer->bias.detach().fill_(100);
  model.optimization = [&]() -> Optimization {
    return {SignDescent({model.layer->bias}), optim::ExponentialLR({.gamma = 0.5})};
  };
  Trainer(quiet({.max_epochs = 3})).fit(model, numbers_loader(1));
  EXPECT_THAT(values(model.layer->bias), ElementsAre(100 - 1.75));
}

// The scenarios in tests/parity compare the other schedulers with PyTorch's.

std::vector<double> rates(const Shared<optim::Scheduler>& scheduler, int steps, std::size_t group = 0) {
  optim::SGD sgd({torch::ones({1})}, {.lr = 1});
  sgd.add_param_group({torch::ones({1})}, {.lr = 2});
  scheduler->attach(sgd);
  std::vector<double> seen;
  for (int step = 0; step < steps; ++step, scheduler->step()) seen.push_back(sgd.lr(group));
  return seen;
}

TEST(Schedulers, LambdaScalesTheBaseRateOfEachGroup) {
  const auto halving = [](std::int64_t step) { return std::pow(0.5, step); };
  EXPECT_THAT(rates(optim::LambdaLR({.lr_lambda = halving}), 3, 1), ElementsAre(2, 1, 0.5));
  EXPECT_THAT(rates(optim::LambdaLR({.lr_lambda = {halving, [](std::int64_t) { return 3.0; }}}), 2, 1),
              ElementsAre(6, 6));
}

// The values are PyTorch's.
TEST(Schedulers, SequentialHasTheMomentumOfALaterCycleFromTheStart) {
  const Optimization both(
      optim::SGD({torch::zeros({1})}, {.momentum = 0.5}),
      optim::SequentialLR(
          {.milestones = {2}, .schedulers = {optim::LinearLR(), optim::OneCycleLR({.max_lr = 1, .total_steps = 10})}}));
  std::vector<double> momenta;
  for (int step = 0; step < 5; ++step, both.schedules()[0].scheduler->step())
    momenta.push_back(*both.optimizers()[0]->momentum(0));
  EXPECT_THAT(momenta, ::testing::Pointwise(DoubleNear(1e-9), {0.95, 0.95, 0.95, 0.9, 0.85}));
}

TEST(Schedulers, SequentialStartsEachFromTheBaseRate) {
  const optim::SequentialLR sequence(
      {.milestones = {2, 5},
       .schedulers = {optim::LinearLR({.start_factor = 0.25, .total_iters = 3}), optim::CosineAnnealingLR({.T_max = 2}),
                      optim::StepLR({.gamma = 0.5, .step_size = 1})}});
  EXPECT_THAT(rates(sequence, 7), ::testing::Pointwise(DoubleNear(1e-12), {0.25, 0.5, 1., 0.5, 0., 1., 0.5}));
}

TEST(Schedulers, TwoOnOneOptimizerChain) {
  Optimization chained(optim::SGD({torch::ones({1})}, {.lr = 1}), optim::ExponentialLR({.gamma = 0.5}));
  chained.add_scheduler(optim::MultiStepLR({.gamma = 0.25, .milestones = {1}}));
  for (const Schedule& schedule : chained.schedules()) schedule.scheduler->step();
  EXPECT_EQ(chained.optimizers()[0]->lr(0), 0.125);
}

TEST(Schedulers, BadUseIsExplained) {
  EXPECT_ERROR("step_size is 0", optim::StepLR({}));
  EXPECT_ERROR("total_steps is not set", rates(optim::OneCycleLR({.max_lr = 1}), 1));
  EXPECT_ERROR("max_lr has 3 values for 2", rates(optim::OneCycleLR({.max_lr = {1, 2, 3}, .total_steps = 5}), 1));
  EXPECT_ERROR("Raise total_steps", rates(optim::OneCycleLR({.max_lr = 1, .total_steps = 5}), 6));
  EXPECT_ERROR("one milestone fewer", optim::SequentialLR({.milestones = {1}, .schedulers = {optim::LinearLR()}}));
  EXPECT_ERROR("needs the monitored value", rates(optim::ReduceLROnPlateau(), 1));
  EXPECT_ERROR("has no optimizer", optim::LinearLR().step());
}

TEST(Schedulers, KnowWhenTheirOptimizerIsGone) {
  const auto scheduler = std::make_shared<optim::StepLR>(optim::StepLROptions{.step_size = 1});
  const std::vector<torch::Tensor> params{torch::ones(1).requires_grad_()};
  std::optional<optim::SGD> optimizer(std::in_place, params);
  scheduler->attach(*optimizer);
  scheduler->step();
  optimizer.reset();
  EXPECT_ERROR("StepLR: its optimizer is gone", scheduler->step());
  EXPECT_EQ(scheduler->state_dict().at("last_epoch").as<int>(), 1);
  // Another one at the same address is not mistaken for it.
  EXPECT_ERROR("already drives another optimizer", scheduler->attach(optimizer.emplace(params)));
}

}  // namespace
}  // namespace fulgur::test
