// A small CNN on Fashion-MNIST, with augmentation in workers. Try `fashion_mnist fit --trainer.devices 2`, and then
// `fashion_mnist test --ckpt_path last`.

#include <torch/torch.h>

#include <fulgur/fulgur.h>

#include "read_idx.h"

namespace nn = torch::nn;

class Cnn : public fulgur::Module<Images> {
 public:
  struct Options {
    double dropout = 0.25;
    double lr = 4e-3;
  };

  explicit Cnn(const Options& options) : lr_(options.lr) {
    save_hyperparameters(options);
    for (const auto& [in, out] : {std::pair(1, 32), std::pair(32, 64)}) {
      layers_->push_back(nn::Conv2d(nn::Conv2dOptions(in, out, 3).padding(1)));
      layers_->extend(*nn::Sequential(nn::MaxPool2d(2), nn::BatchNorm2d(out), nn::ReLU()));
    }
    layers_->extend(
        *nn::Sequential(nn::Flatten(), nn::Linear(64 * 7 * 7, 128), nn::ReLU(), nn::Dropout(options.dropout)));
    layers_->push_back(nn::Linear(128, 10));
  }

  torch::Tensor forward(const torch::Tensor& pixels) { return layers_->forward(pixels / 255.0); }

  fulgur::Loss training_step(const Images& batch, const fulgur::Step& /*step*/) override {
    auto loss = nn::functional::cross_entropy(forward(batch.pixels), batch.label);
    log("train_loss", loss, {.prog_bar = true});
    return loss;
  }

  void test_step(const Images& batch, const fulgur::Step& /*step*/) override {
    accuracy_.update(forward(batch.pixels), batch.label);
    log("test_acc", accuracy_);
  }

  fulgur::Optimization configure_optimizers() override {
    return {fulgur::optim::AdamW(parameters()),
            fulgur::optim::OneCycleLR({.max_lr = lr_, .total_steps = context().estimated_stepping_batches()}),
            {.interval = fulgur::Interval::Step}};
  }

 private:
  double lr_;
  nn::Sequential layers_ = register_module("layers", nn::Sequential());
  fulgur::metrics::Accuracy accuracy_;
};

/// Mirrors half of the images. The draw's seed says which, so any number of workers gives the same run.
class Augmented : public fulgur::Dataset<Images> {
 public:
  explicit Augmented(Images images) : images_(std::move(images)) {}

  std::int64_t size() const override { return images_.label.size(0); }

  Images get(const fulgur::Draw& draw) const override {
    const torch::Tensor pixels = images_.pixels[draw.index];
    return {draw.seed % 2 == 0 ? pixels : pixels.flip(2), images_.label[draw.index]};
  }

 private:
  Images images_;
};

class Fashion : public fulgur::DataModule<Images> {
 public:
  struct Options {
    int batch_size = 128;
    std::filesystem::path dir = debian_folder;
    int num_workers = 1;
  };

  explicit Fashion(Options options) : options_(std::move(options)) {}

  fulgur::DataLoader<Images> train_dataloader() override {
    return {Augmented(read_fashion_mnist(options_.dir, "train")),
            {.batch_size = options_.batch_size, .num_workers = options_.num_workers, .shuffle = true}};
  }

  fulgur::DataLoaders<Images> test_dataloader() override {
    return {read_fashion_mnist(options_.dir, "t10k"), {.batch_size = 256}};
  }

 private:
  Options options_;
};

int main(int argc, char** argv) {
  return fulgur::cli<Cnn, Fashion>(
      argc, argv, {.defaults = "{seed_everything: 42, trainer: {max_epochs: 6, memory_format: channels_last}}"});
}
