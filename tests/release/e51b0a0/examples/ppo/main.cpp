// PPO balances a pole, until the last 100 episodes have a mean return of 475.
// Usage: ppo [STEPS]. Stop it with Ctrl-C, and the same command goes on to the same result.

#include <array>
#include <iostream>
#include <numeric>
#include <vector>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

#include "cart_pole.h"

using torch::Tensor;
namespace nn = torch::nn;

struct Rollout {
  Tensor observation{}, action{}, log_probability{}, advantage{}, value_target{};
  double mean_return = 0;
};

struct Opinion {
  Tensor log_probabilities, value;
};

struct Agent : fulgur::Module<Rollout, Opinion> {
  static nn::Sequential network(std::int64_t outputs) {
    nn::Sequential layers(nn::Linear(4, 64), nn::Tanh(), nn::Linear(64, 64), nn::Tanh(), nn::Linear(64, outputs));
    return layers;
  }

  Opinion predict_step(const Rollout& batch, const fulgur::Step& /*step*/) override {
    return {actor->forward(batch.observation).log_softmax(1), critic->forward(batch.observation).squeeze(1)};
  }

  fulgur::Loss training_step(const Rollout& batch, const fulgur::Step& step) override {
    log("return", batch.mean_return, {.prog_bar = true});
    if (batch.mean_return >= 475) context().request_stop("the pole stays up");
    const auto [log_probabilities, value] = predict_step(batch, step);
    const Tensor ratio = (log_probabilities.gather(1, batch.action) - batch.log_probability).exp().squeeze(1);
    const Tensor gain = torch::min(ratio * batch.advantage, ratio.clamp(0.8, 1.2) * batch.advantage);
    return 0.5 * torch::mse_loss(value, batch.value_target) - gain.mean();
  }

  fulgur::Optimization configure_optimizers() override { return fulgur::optim::Adam(parameters(), {.lr = 5e-4}); }

  nn::Sequential actor = register_module("actor", network(2));
  nn::Sequential critic = register_module("critic", network(1));
};

/// Plays on several carts, and gives each rollout for some steps. Checkpoints keep all of this, and LibTorch's
/// generator.
class Player : public fulgur::Stateful {
 public:
  const Rollout& next(fulgur::Training<Rollout>& training) {
    if (progress_.steps++ % steps_per_rollout == 0) play(training);
    rollout_.mean_return = mean_return();
    return rollout_;
  }

  fulgur::State state_dict() const override {
    const auto tensors = fulgur::AnyBatch(rollout_).tensors();
    return fulgur::State::Dict{{"progress", fulgur::State::of(progress_)},
                               {"rollout", fulgur::State::List(tensors.begin(), tensors.end())}};
  }

  void load_state_dict(const fulgur::State& state) override {
    progress_ = state.at("progress").as<Progress>();
    const auto saved = [&](std::size_t index) { return state.at("rollout").items().at(index).as<Tensor>(); };
    rollout_ = {saved(0), saved(1), saved(2), saved(3), saved(4)};
  }

  double mean_return() const { return std::reduce(progress_.returns.begin(), progress_.returns.end()) / 100; }
  std::int64_t steps() const { return progress_.steps; }

 private:
  static constexpr std::int64_t carts = 8, horizon = 32, steps_per_rollout = 20;
  static constexpr double discount = 0.98, smoothing = 0.8;

  struct Progress {
    std::vector<CartPole> carts;
    std::vector<double> returns = std::vector<double>(100);
    std::int64_t episodes = 0;
    std::int64_t steps = 0;
  };

  static CartPole new_cart() {
    const auto near_zero = [] { return torch::rand({}).item<double>() / 10 - 0.05; };
    return {near_zero(), near_zero(), near_zero(), near_zero()};
  }

  Tensor observe() const {
    std::vector<double> numbers;
    for (const CartPole& cart : progress_.carts)
      numbers.insert(numbers.end(), {cart.position, cart.speed, cart.angle, cart.spin});
    return torch::tensor(numbers).view({carts, 4});
  }

  void play(fulgur::Training<Rollout>& training) {
    while (std::ssize(progress_.carts) < carts) progress_.carts.push_back(new_cart());
    auto [observations, actions, log_probabilities, values, surprises, goes_on] = std::array<std::vector<Tensor>, 6>();
    for (std::int64_t time = 0; time < horizon; ++time) {
      const auto before = training.predict<Opinion>({observations.emplace_back(observe())});
      const Tensor action = actions.emplace_back(before.log_probabilities.exp().multinomial(1));
      log_probabilities.push_back(before.log_probabilities.gather(1, action));
      values.push_back(before.value);
      for (std::int64_t i = 0; i < carts; ++i) progress_.carts[i].push(action[i].item<bool>());

      // A pole that is still up at the time limit would have gone on earning.
      const Tensor value_after = training.predict<Opinion>({observe()}).value;
      std::vector<float> is_up;
      std::vector<float> is_running;
      for (CartPole& cart : progress_.carts) {
        is_up.push_back(cart.has_fallen() ? 0 : 1);
        is_running.push_back(cart.is_over() ? 0 : 1);
        if (!cart.is_over()) continue;
        progress_.returns[progress_.episodes++ % 100] = static_cast<double>(cart.steps);
        cart = new_cart();
      }
      surprises.push_back(1 + discount * value_after * torch::tensor(is_up) - before.value);
      goes_on.push_back(torch::tensor(is_running));
    }
    for (std::int64_t time = horizon - 2; time >= 0; --time)
      surprises[time] += discount * smoothing * goes_on[time] * surprises[time + 1];
    const Tensor advantage = torch::cat(surprises);
    rollout_ = {torch::cat(observations), torch::cat(actions), torch::cat(log_probabilities),
                (advantage - advantage.mean()) / (advantage.std() + 1e-8), advantage + torch::cat(values)};
  }

  Progress progress_;
  Rollout rollout_;
};

int main(int argc, char** argv) try {
  fulgur::seed_everything(42);
  Agent agent;
  Player player;
  fulgur::Trainer trainer({.accelerator = "cpu",
                           .default_root_dir = "ppo_run",
                           .gradient_clip_val = 0.5,
                           .limit_train_batches = 1000,
                           .max_steps = argc > 1 ? std::stoi(argv[1]) : 50'000});
  auto training = trainer.start(agent, {.ckpt_path = "last", .source = &player});
  while (!training.done()) training.step(player.next(training));
  training.finish();
  std::cout << "Mean return " << player.mean_return() << " after " << player.steps() << " steps\n";
} catch (const fulgur::Interrupted& interruption) {
  std::cerr << interruption.what() << '\n';
  return interruption.exit_code();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
