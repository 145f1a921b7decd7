#pragma once

#include <fulgur/supervised/predictor.h>

#include "supervised/inference.h"

namespace fulgur::detail {

/// What is behind a `Predictor`, and behind a handle of `fulgur_load`.
class ServedModel {
 public:
  ServedModel(const std::filesystem::path& path, const PredictorOptions& options);

  /// Runs `code` with new noise. Any number of threads may.
  void use(c10::function_ref<void(Inference&)> code);

 private:
  std::shared_ptr<SupervisedModule> module_;
  std::uint64_t seed_;
  std::atomic<std::uint64_t> noisy_calls_ = 0;
  /// A device has one generator, for which its calls take turns.
  std::mutex device_;
  Inference inference_;
};

}  // namespace fulgur::detail
