// Trains a small network to read handwritten digits. Try `digits fit --model.lr 0.01`, or `digits --help`.

#include <array>
#include <filesystem>
#include <utility>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

#include "digits.h"

namespace nn = torch::nn;

class Classifier : public fulgur::Module<Digits> {
 public:
  struct Options {
    double dropout = 0.2;
    int hidden = 128;
    double lr = 3e-3;

    static constexpr auto meanings = R"(
      dropout: The share of the hidden units that each step leaves out
      hidden: Units in the hidden layer
      lr: AdamW's learning rate)";
  };

  explicit Classifier(const Options& options) : lr_(options.lr) {
    save_hyperparameters(options);
    hidden_ = register_module("hidden", nn::Linear(64, options.hidden));
    dropout_ = register_module("dropout", nn::Dropout(options.dropout));
    out_ = register_module("out", nn::Linear(options.hidden, 10));
  }

  torch::Tensor forward(const torch::Tensor& pixels) { return out_(dropout_(torch::relu(hidden_(pixels)))); }

  fulgur::Loss training_step(const Digits& batch, const fulgur::Step& /*step*/) override {
    auto loss = nn::functional::cross_entropy(forward(batch.pixels), batch.label);
    log("train_loss", loss, {.prog_bar = true});
    return loss;
  }

  // What evaluation logs is averaged over the epoch, weighted by batch size, and with sync_dist over the ranks.
  void validation_step(const Digits& batch, const fulgur::Step& /*step*/) override {
    const auto logits = forward(batch.pixels);
    log("val_loss", nn::functional::cross_entropy(logits, batch.label), {.sync_dist = true});
    log("val_acc", accuracy(logits, batch.label), {.prog_bar = true, .sync_dist = true});
  }

  void test_step(const Digits& batch, const fulgur::Step& /*step*/) override {
    log("test_acc", accuracy(forward(batch.pixels), batch.label), {.sync_dist = true});
  }

  torch::Tensor predict_step(const Digits& batch, const fulgur::Step& /*step*/) override {
    return forward(batch.pixels).argmax(1);
  }

  fulgur::Optimization configure_optimizers() override { return fulgur::optim::AdamW(parameters(), {.lr = lr_}); }

 private:
  static torch::Tensor accuracy(const torch::Tensor& logits, const torch::Tensor& label) {
    return logits.argmax(1).eq(label).mean(torch::kFloat);
  }

  double lr_;
  nn::Linear hidden_ = nullptr;
  nn::Dropout dropout_ = nullptr;
  nn::Linear out_ = nullptr;
};

class DigitsData : public fulgur::DataModule<Digits> {
 public:
  struct Options {
    int batch_size = 32;
    int num_workers = 0;
    std::filesystem::path path = DIGITS_CSV;

    static constexpr auto meanings = R"(
      batch_size: Digits in a training batch
      num_workers: Threads that make batches ahead of the model
      path: A CSV file with 64 pixels and a label on each line)";
  };

  explicit DigitsData(Options options) : options_(std::move(options)) { depends_on("data.path", options_.path); }

  void setup(fulgur::Stage /*stage*/) override {
    parts_ = fulgur::random_split(read_digits(options_.path), {0.7, 0.1, 0.2});
  }

  fulgur::DataLoader<Digits> train_dataloader() override {
    return {parts_[0], {.batch_size = options_.batch_size, .num_workers = options_.num_workers, .shuffle = true}};
  }
  fulgur::DataLoaders<Digits> val_dataloader() override { return in_order(parts_[1]); }
  fulgur::DataLoaders<Digits> test_dataloader() override { return in_order(parts_[2]); }
  fulgur::DataLoaders<Digits> predict_dataloader() override { return in_order(parts_[2]); }

 private:
  fulgur::DataLoader<Digits> in_order(const Digits& part) const {
    return {part, {.batch_size = 256, .num_workers = options_.num_workers}};
  }

  Options options_;
  std::array<Digits, 3> parts_;
};

constexpr auto defaults = R"(
seed_everything: 42
trainer:
  max_epochs: 30
  callbacks:
    - class_path: ModelCheckpoint
      init_args: {monitor: val_loss}
)";

int main(int argc, char** argv) {
  return fulgur::cli<Classifier, DigitsData>(argc, argv, {.defaults = defaults, .description = "Reads digits."});
}
