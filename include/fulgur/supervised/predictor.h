#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

namespace fulgur {

namespace detail {
class ServedModel;
}

struct PredictorOptions {
  /// Where the model runs, and its outputs are.
  at::Device device = at::kCPU;
  /// LibTorch's threads in each call. With 1, your own threads don't compete for cores.
  std::int64_t num_threads = 1;
  /// For a model that draws noise: the same seed gives the same series of calls the same noise. Unset, it is random.
  std::optional<std::uint64_t> seed{};
};

/// A trained model, in eval mode and with its normalization. It writes no file and takes no lock. Any number of threads
/// may use it at once, and copies share the model.
///
///     const fulgur::Predictor model("fulgur_logs/version_0");
///     torch::Tensor y = model(x);
class Predictor {
 public:
  /// Opens a model's file, a checkpoint of `fulgur fit` or of a solver, or the best in such a run's folder.
  explicit Predictor(const std::filesystem::path& path, const PredictorOptions& options = {});

  /// The model's first output.
  template <std::convertible_to<at::Tensor>... Inputs>
  at::Tensor operator()(const Inputs&... inputs) const {
    return predict({inputs...}).front();
  }

  /// All of its outputs.
  std::vector<at::Tensor> predict(const std::vector<at::Tensor>& inputs) const;

  /// The vector-Jacobian product: for each input, the gradient of the sum of the first outputs times
  /// `output_gradients`. That of an input of integers is undefined.
  std::vector<at::Tensor> vjp(const std::vector<at::Tensor>& inputs,
                              const std::vector<at::Tensor>& output_gradients) const;

 private:
  std::shared_ptr<detail::ServedModel> model_;
};

}  // namespace fulgur
