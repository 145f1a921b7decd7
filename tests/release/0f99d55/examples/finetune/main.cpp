// Trains a new head for Fashion-MNIST on a frozen, pretrained ResNet-18. Fetch model.safetensors of the model
// timm/resnet18.a1_in1k from Hugging Face, and try `finetune fit --model.weights model.safetensors`.

#include <torch/torch.h>

#include <fulgur/fulgur.h>

#include "../fashion_mnist/read_idx.h"
#include "resnet.h"

namespace F = torch::nn::functional;

class Finetuned : public fulgur::Module<Images> {
 public:
  struct Options {
    double lr = 3e-3;
    std::filesystem::path weights = "model.safetensors";
  };

  explicit Finetuned(const Options& options) : lr_(options.lr) {
    save_hyperparameters(options);
    try {
      fulgur::load_state_dict(*backbone_, fulgur::load_file(options.weights));
    } catch (const fulgur::Error& error) {
      throw fulgur::Error(
          error.what() +
          std::string("\nPass the model.safetensors of timm/resnet18.a1_in1k, from Hugging Face, as --model.weights."));
    }
    // The Trainer keeps each submodule's mode, so the batch norms stay frozen too.
    backbone_->eval();
    for (const torch::Tensor& parameter : backbone_->parameters()) parameter.set_requires_grad(false);
  }

  torch::Tensor forward(const torch::Tensor& pixels) {
    const auto larger = torch::upsample_bilinear2d((pixels / 255.0 - 0.45) / 0.225, {64, 64}, /*align_corners=*/false);
    return head_(backbone_->features(larger.repeat({1, 3, 1, 1})));
  }

  fulgur::Loss training_step(const Images& batch, const fulgur::Step& /*step*/) override {
    auto loss = F::cross_entropy(forward(batch.pixels), batch.label);
    log("train_loss", loss, {.prog_bar = true});
    return loss;
  }

  void validation_step(const Images& batch, const fulgur::Step& /*step*/) override {
    accuracy_.update(forward(batch.pixels), batch.label);
    log("val_acc", accuracy_, {.prog_bar = true});
  }

  fulgur::Optimization configure_optimizers() override {
    return fulgur::optim::AdamW(head_->parameters(), {.lr = lr_});
  }

 private:
  double lr_;
  std::shared_ptr<ResNet18> backbone_ = register_module("backbone", std::make_shared<ResNet18>());
  torch::nn::Linear head_ = register_module("head", torch::nn::Linear(512, 10));
  fulgur::metrics::Accuracy accuracy_;
};

class Fashion : public fulgur::DataModule<Images> {
 public:
  struct Options {
    int batch_size = 64;
    std::filesystem::path dir = debian_folder;
  };

  explicit Fashion(Options options) : options_(std::move(options)) {}

  fulgur::DataLoader<Images> train_dataloader() override {
    return {read_fashion_mnist(options_.dir, "train"), {.batch_size = options_.batch_size, .shuffle = true}};
  }

  fulgur::DataLoaders<Images> val_dataloader() override {
    return {read_fashion_mnist(options_.dir, "t10k"), {.batch_size = options_.batch_size}};
  }

 private:
  Options options_;
};

int main(int argc, char** argv) {
  return fulgur::cli<Finetuned, Fashion>(
      argc, argv, {.defaults = "trainer: {max_epochs: 1, limit_train_batches: 100, limit_val_batches: 20}"});
}
