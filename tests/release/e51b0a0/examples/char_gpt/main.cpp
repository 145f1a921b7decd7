// A small transformer that learns to continue a text, byte by byte. Try `char_gpt fit --data.path book.txt`.
// For a model that is too large, add `--model.recompute true --trainer.strategy fsdp --trainer.devices 2`.

#include <cmath>
#include <fstream>
#include <iostream>
#include <numbers>

#include <torch/torch.h>

#include <fulgur/fulgur.h>

namespace nn = torch::nn;
using torch::Tensor;

/// A batch is `[texts, window + 1]` bytes: each but the last is an input, and each but the first a target.
constexpr std::int64_t window = 64;

struct Block : nn::Module {
  Block(int width, bool saves_memory)
      : recomputes(saves_memory),
        norm1(register_module("norm1", nn::LayerNorm(nn::LayerNormOptions({width})))),
        qkv(register_module("qkv", nn::Linear(width, 3 * width))),
        mix(register_module("mix", nn::Linear(width, width))),
        norm2(register_module("norm2", nn::LayerNorm(nn::LayerNormOptions({width})))),
        up(register_module("up", nn::Linear(width, 4 * width))),
        down(register_module("down", nn::Linear(4 * width, width))) {}

  Tensor forward(const Tensor& x) {
    return recomputes ? fulgur::recompute(
                            *this, [this](const Tensor& input) { return compute(input); }, x)
                      : compute(x);
  }

  Tensor compute(Tensor x) {
    const auto heads = qkv(norm1(x)).unflatten(2, {3, -1, 16}).permute({2, 0, 3, 1, 4});
    const auto attended = torch::scaled_dot_product_attention(heads[0], heads[1], heads[2], {}, 0, /*is_causal=*/true);
    x = x + mix(attended.transpose(1, 2).flatten(2));
    return x + down(torch::gelu(up(norm2(x))));
  }

  bool recomputes;
  nn::LayerNorm norm1;
  nn::Linear qkv;
  nn::Linear mix;
  nn::LayerNorm norm2;
  nn::Linear up;
  nn::Linear down;
};

class Gpt : public fulgur::Module<Tensor> {
 public:
  struct Options {
    int blocks = 2;
    int heads = 4;
    double lr = 3e-3;
    bool recompute = false;
    int warmup_steps = 50;
  };

  explicit Gpt(const Options& options) : options_(options) {
    save_hyperparameters(options);
    const int width = 16 * options.heads;
    bytes_ = register_module("bytes", nn::Embedding(256, width));
    positions_ = register_parameter("positions", torch::randn({window, width}));
    for (int i = 0; i < options.blocks; ++i) body_->push_back(std::make_shared<Block>(width, options.recompute));
    body_->push_back(nn::LayerNorm(nn::LayerNormOptions({width})));
    body_->push_back(nn::Linear(width, 256));
  }

  Tensor forward(const Tensor& text) { return body_->forward(bytes_(text) + positions_.slice(0, 0, text.size(1))); }

  fulgur::Loss training_step(const Tensor& batch, const fulgur::Step& /*step*/) override {
    auto loss =
        nn::functional::cross_entropy(forward(batch.slice(1, 0, -1)).flatten(0, 1), batch.slice(1, 1).flatten());
    log("train_loss", loss, {.prog_bar = true});
    return loss;
  }

  void validation_step(const Tensor& batch, const fulgur::Step& /*step*/) override {
    perplexity_.update(forward(batch.slice(1, 0, -1)), batch.slice(1, 1));
    log("val_perplexity", perplexity_, {.prog_bar = true});
  }

  fulgur::Optimization configure_optimizers() override {
    const auto total = static_cast<double>(context().estimated_stepping_batches().value_or(100'000));
    const auto warm_up_then_cosine = [total, warmup = options_.warmup_steps + 1.0](std::int64_t step) {
      const auto done = static_cast<double>(step);
      return std::min((done + 1) / warmup, 1.0) * (1 + std::cos(std::numbers::pi * std::min(done / total, 1.0))) / 2;
    };
    return {fulgur::optim::AdamW(parameters(), {.lr = options_.lr}),
            fulgur::optim::LambdaLR({.lr_lambda = warm_up_then_cosine}),
            {.interval = fulgur::Interval::Step}};
  }

 private:
  Options options_;
  nn::Embedding bytes_ = nullptr;
  Tensor positions_;
  nn::Sequential body_ = register_module("body", nn::Sequential());
  fulgur::metrics::Perplexity perplexity_;
};

/// Lets the model write after each validation, whose random numbers are not training's. A sharded model needs all ranks
/// for that.
struct Sampling : fulgur::Callback {
  void on_validation_end(fulgur::Context& context, const fulgur::Event& /*event*/) override {
    if (context.sanity_checking()) return;
    auto& model = dynamic_cast<Gpt&>(context.module());
    Tensor text = torch::full({1, 1}, int{'\n'}, torch::dtype(torch::kLong).device(context.device()));
    std::string sample;
    while (sample.size() < 200) {
      const Tensor next = model.forward(text.slice(1, -window)).select(1, -1).softmax(1).multinomial(1);
      text = torch::cat({text, next}, 1);
      const int byte = next.item<int>();
      sample += byte < ' ' ? ' ' : static_cast<char>(byte);
    }
    context.log_text("sample", sample);
    if (context.is_global_zero()) std::cout << "\nStep " << context.global_step() << ": " << sample << '\n';
  }
};

class Text : public fulgur::DataModule<Tensor> {
 public:
  struct Options {
    int batch_size = 16;
    std::filesystem::path path;
  };

  explicit Text(Options options) : options_(std::move(options)) {}

  void setup(fulgur::Stage /*stage*/) override {
    std::stringstream file;
    file << std::ifstream(options_.path, std::ios::binary).rdbuf();
    std::string text = file.str();
    if (std::ssize(text) < 20 * window) {
      throw std::runtime_error('"' + options_.path.string() +
                               "\" can't be read, or has fewer than 1,280 bytes. Pass any longer text as --data.path.");
    }
    const Tensor all = torch::from_blob(text.data(), {std::ssize(text)}, torch::kByte).to(torch::kLong);
    const std::int64_t cut = all.size(0) * 9 / 10;
    train_ = all.slice(0, 0, cut).unfold(0, window + 1, 1);  // Every window, as a view.
    val_ = all.slice(0, cut).unfold(0, window + 1, window);
  }

  fulgur::DataLoader<Tensor> train_dataloader() override {
    return {train_, {.batch_size = options_.batch_size, .shuffle = true}};
  }
  fulgur::DataLoaders<Tensor> val_dataloader() override { return {val_, {.batch_size = 64}}; }

 private:
  Options options_;
  Tensor train_;
  Tensor val_;
};

constexpr auto defaults = R"(
trainer:
  accumulate_grad_batches: 2
  callbacks: [Sampling]
  gradient_clip_val: 1.0
  limit_train_batches: 400
  max_epochs: 5
)";

int main(int argc, char** argv) {
  return fulgur::cli<Gpt, Text>(argc, argv, {.classes = {fulgur::cli_class<Sampling>()}, .defaults = defaults});
}
