#pragma once

// The model and data that oracle.py defines.

#include <cmath>
#include <string>
#include <vector>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

#include "from_json.h"

namespace parity {

constexpr std::int64_t features = 4;

struct Samples {
  torch::Tensor x;
  torch::Tensor y;
};

inline Samples samples(std::int64_t first, std::int64_t count) {
  const auto i = torch::arange(first, first + count, torch::kDouble).unsqueeze(1);
  const auto j = torch::arange(features, torch::kDouble);
  return {(0.37 * i + 1.3 * j).sin().to(torch::kFloat), ((0.37 * i).cos() + 0.3 * (2.1 * i).sin()).to(torch::kFloat)};
}

inline std::vector<fulgur::DataLoader<Samples>> loaders(const Json& data, const std::string& split) {
  const std::map<std::string, std::int64_t> offsets{{"train", 0}, {"val", 1000}, {"test", 5000}, {"predict", 9000}};
  Json sizes = data.value(split, Json::array());
  if (!sizes.is_array()) sizes = Json::array({sizes});
  std::vector<fulgur::DataLoader<Samples>> made;
  for (const std::int64_t size : sizes) {
    const std::int64_t first = offsets.at(split) + 1000 * std::ssize(made);
    made.push_back({samples(first, size), {.batch_size = data.at("batch_size").get<std::int64_t>()}});
  }
  return made;
}

inline std::shared_ptr<fulgur::optim::Optimizer> make_lbfgs(const Json& args,
                                                            const std::vector<torch::Tensor>& params) {
  torch::optim::LBFGSOptions options(args.value("lr", 1.0));
  options.max_iter(args.value("max_iter", options.max_iter()));
  options.history_size(args.value("history_size", options.history_size()));
  options.tolerance_grad(args.value("tolerance_grad", options.tolerance_grad()));
  options.tolerance_change(args.value("tolerance_change", options.tolerance_change()));
  options.max_eval(from_json<std::optional<std::int64_t>>(args.value("max_eval", Json())));
  options.line_search_fn(from_json<std::optional<std::string>>(args.value("line_search_fn", Json())));
  return std::make_shared<fulgur::optim::Adapter>(std::make_shared<torch::optim::LBFGS>(params, options));
}

inline std::shared_ptr<fulgur::optim::Optimizer> make_optimizer(Json spec, const std::vector<torch::Tensor>& params) {
  using namespace fulgur::optim;
  spec.emplace("args", Json::object());
  spec["args"].erase("foreach");  // A choice of implementation, not of result.
  if (spec.at("class") == "LBFGS") return make_lbfgs(spec["args"], params);
  return construct<Optimizer, Adagrad, Adam, AdamW, RMSprop, SGD>(spec, params);
}

inline std::shared_ptr<fulgur::optim::Scheduler> make_scheduler(const Json& spec) {
  using namespace fulgur::optim;
  return construct<Scheduler, CosineAnnealingLR, CosineAnnealingWarmRestarts, ExponentialLR, LinearLR, MultiStepLR,
                   OneCycleLR, ReduceLROnPlateau, StepLR>(spec);
}

class Regressor : public fulgur::Module<Samples> {
 public:
  explicit Regressor(Json scenario) : scenario_(std::move(scenario)) {
    const torch::NoGradGuard no_grad;
    double position = 0;
    for (const torch::Tensor& parameter : parameters()) {
      const auto k = torch::arange(parameter.numel(), torch::kDouble);
      parameter.copy_((0.5 * (1 + 7 * position++ + 0.9 * k).sin()).view_as(parameter));
    }
  }

  bool automatic_optimization() const override { return !scenario_.value("manual_optimization", false); }

  fulgur::Loss training_step(const Samples& batch, const fulgur::Step& step) override {
    const torch::Tensor loss = loss_on("training_step", batch, step);
    if (automatic_optimization()) {
      const bool skipped = std::ranges::count(scenario_.value("skip_batches", std::vector<int>()), step.batch_idx) > 0;
      return skipped ? fulgur::Loss() : loss;
    }
    for (const auto& optimizer : context().optimization().optimizers()) optimizer->zero_grad();
    manual_backward(loss);
    for (const auto& optimizer : context().optimization().optimizers()) optimizer->step();
    return {};
  }

  void validation_step(const Samples& batch, const fulgur::Step& step) override {
    loss_on("validation_step", batch, step);
  }
  void test_step(const Samples& batch, const fulgur::Step& step) override { loss_on("test_step", batch, step); }
  torch::Tensor predict_step(const Samples& batch, const fulgur::Step&) override { return forward(batch.x); }

  void on_train_epoch_end(fulgur::Context&, const fulgur::Event&) override { emit("on_train_epoch_end", {}); }
  void on_validation_epoch_end(fulgur::Context&, const fulgur::Event&) override { emit("on_validation_epoch_end", {}); }

  fulgur::Optimization configure_optimizers() override {
    const Json& spec = scenario_.at("optimizer");
    if (!automatic_optimization()) {
      return fulgur::Optimization(make_optimizer(spec, hidden_->parameters()))
          .add_optimizer(make_optimizer(spec, out_->parameters()));
    }
    const Json schedule = scenario_.value("scheduler", Json());
    std::vector<torch::Tensor> trained = parameters();
    std::erase_if(trained, [](const torch::Tensor& parameter) { return !parameter.requires_grad(); });
    if (schedule.is_null()) return make_optimizer(spec, trained);
    return {make_optimizer(spec, trained), make_scheduler(schedule),
            from_json<fulgur::ScheduleOptions>(schedule.value("config", Json::object()))};
  }

 private:
  torch::Tensor forward(const torch::Tensor& x) { return out_(torch::tanh(hidden_(x))); }

  torch::Tensor loss_on(const std::string& hook, const Samples& batch, const fulgur::Step& step) {
    torch::Tensor loss = torch::mse_loss(forward(batch.x), batch.y);
    emit(hook, {{"loss", loss}, {"target_mean", batch.y.mean()}, {"batch_idx", step.batch_idx}});
    return loss;
  }

  void emit(const std::string& hook, std::map<std::string, fulgur::LogValue> values) {
    values.insert({{"rank", context().global_rank()},
                   {"epoch", context().current_epoch()},
                   {"global_step", context().global_step()}});
    for (const Json& call : scenario_.value("logs", Json::array())) {
      if (call.at("hook") != hook) continue;
      Json args = call.value("args", Json::object());
      // Lightning's default, which is not Fulgur's.
      args.emplace("sync_dist", false);
      log(call.at("name").get<std::string>(), values.at(call.at("value")), from_json<fulgur::LogOptions>(args));
    }
  }

  Json scenario_;
  torch::nn::Linear hidden_ = register_module("hidden", torch::nn::Linear(features, 8));
  torch::nn::Linear out_ = register_module("out", torch::nn::Linear(8, 1));
};

}  // namespace parity
