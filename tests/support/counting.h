#pragma once

// A model whose one weight counts its steps, and ways to look at the files of its runs.

#include "support/models.h"

namespace fulgur::test {

/// By default the loss is -w and SGD's rate is 1. Validation logs w as "val".
struct Counting : Module<torch::Tensor> {
  using Module::context;
  using Module::log;
  using Module::manual_backward;
  using Module::save_hyperparameters;

  Counting() = default;
  Counting(const Counting&) = delete;
  Counting& operator=(const Counting&) = delete;

  Loss training_step(const torch::Tensor& batch, const Step& step) override { return loss(batch, step); }
  void validation_step(const torch::Tensor&, const Step&) override { log("val", score()); }
  bool automatic_optimization() const override { return !manual; }
  Optimization configure_optimizers() override { return optimization(); }
  double value() const { return w.item<double>(); }

  torch::Tensor w = register_parameter("w", torch::zeros({1}));
  std::function<Loss(const torch::Tensor&, const Step&)> loss = [this](auto&&...) { return -w.sum(); };
  std::function<torch::Tensor()> score = [this] { return w.sum(); };
  std::function<Optimization()> optimization = [this] { return optim::SGD({w}, {.lr = 1}); };
  bool manual = false;
};

/// For runs that have the default logger and checkpoints, in a folder of their own.
class InFolder : public ::testing::Test {
 protected:
  TrainerOptions storing(TrainerOptions options = {}) const {
    options.default_root_dir = root.path();
    options.enable_model_summary = options.enable_progress_bar = false;
    options.log_every_n_steps = 1;
    return on_test_device(options);
  }

  /// The content of each file below `folder`, by its name from there.
  std::map<std::string, std::string> files_in(const std::filesystem::path& folder) const {
    std::map<std::string, std::string> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(root / folder)) {
      if (!entry.is_directory()) files[entry.path().lexically_relative(root / folder)] = read_file(entry.path());
    }
    return files;
  }

  std::vector<std::string> names_in(const std::filesystem::path& folder) const {
    std::vector<std::string> names;
    for (const auto& [name, content] : files_in(folder)) names.push_back(name);
    return names;
  }

  double saved_w(const std::filesystem::path& file) const {
    return load_file(root / file).at("state_dict").at("w").as<torch::Tensor>().item<double>();
  }

  Scratch root;
};

}  // namespace fulgur::test
