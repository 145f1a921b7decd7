// A GAN that draws digits, with manual optimization. Try `gan fit`, and look at the images with
// `tensorboard --logdir fulgur_logs`.

#include <torch/torch.h>

#include <fulgur/fulgur.h>

#include "../digits/digits.h"

namespace nn = torch::nn;
using torch::Tensor;

class Gan : public fulgur::Module<Digits> {
 public:
  struct Options {
    int latent = 16;
    double lr = 1e-3;
  };

  explicit Gan(const Options& options)
      : options_(options), showcase_(register_buffer("showcase", torch::randn({64, options.latent}))) {
    save_hyperparameters(options);
    add_layers(generator_, options.latent, 64);
    generator_->push_back(nn::Sigmoid());
    add_layers(critic_, 64, 1);
  }

  bool automatic_optimization() const override { return false; }

  fulgur::Loss training_step(const Digits& batch, const fulgur::Step& /*step*/) override {
    const auto fakes = [&] {
      return generator_->forward(torch::randn({batch.pixels.size(0), options_.latent}, context().device()));
    };
    play(0, "generator_loss", [&] { return torch::softplus(-critic_->forward(fakes())).mean(); });
    play(1, "critic_loss", [&] {
      return (torch::softplus(critic_->forward(fakes())) + torch::softplus(-critic_->forward(batch.pixels))).mean();
    });
    return {};
  }

  void on_train_epoch_end(fulgur::Context& context, const fulgur::Event& /*event*/) override {
    const torch::NoGradGuard no_grad;
    const Tensor tiles = torch::constant_pad_nd(generator_->forward(showcase_).view({8, 8, 8, 8}), {1, 1, 1, 1});
    context.log_image("samples", tiles.transpose(1, 2).reshape({80, 80}));
  }

  fulgur::Optimization configure_optimizers() override {
    const fulgur::optim::AdamOptions adam{.betas = {0.5, 0.999}, .lr = options_.lr};
    return fulgur::Optimization(fulgur::optim::Adam(generator_->parameters(), adam))
        .add_optimizer(fulgur::optim::Adam(critic_->parameters(), adam));
  }

 private:
  static void add_layers(nn::Sequential& network, int in, int out) {
    network->push_back(nn::Linear(in, 128));
    network->push_back(nn::LeakyReLU(nn::LeakyReLUOptions().negative_slope(0.2)));
    network->push_back(nn::Linear(128, out));
  }

  void play(std::size_t player, const char* name, const std::function<Tensor()>& loss_of) {
    fulgur::optim::Optimizer& optimizer = context().optimizer(player);
    const auto only_this_player = toggle_optimizer(optimizer);
    const Tensor loss = loss_of();
    optimizer.zero_grad();
    manual_backward(loss);
    optimizer.step();
    log(name, loss, {.prog_bar = true});
  }

  Options options_;
  Tensor showcase_;
  nn::Sequential generator_ = register_module("generator", nn::Sequential());
  nn::Sequential critic_ = register_module("critic", nn::Sequential());
};

class RealDigits : public fulgur::DataModule<Digits> {
 public:
  struct Options {
    int batch_size = 64;
    std::filesystem::path path = DIGITS_CSV;
  };

  explicit RealDigits(Options options) : options_(std::move(options)) {}

  fulgur::DataLoader<Digits> train_dataloader() override {
    return {read_digits(options_.path), {.batch_size = options_.batch_size, .shuffle = true}};
  }

 private:
  Options options_;
};

int main(int argc, char** argv) {
  return fulgur::cli<Gan, RealDigits>(argc, argv,
                                      {.defaults = "trainer: {max_epochs: 200, logger: TensorBoardLogger}"});
}
