#pragma once

#include <cstdint>
#include <string>

#include <fulgur/core/callback.h>

namespace fulgur {

struct ModelSummaryOptions {
  /// Levels of submodules to list: 0 prints nothing, and -1 all.
  std::int64_t max_depth = 1;
};

/// A table of a module's layers, with their types, parameter counts and modes, and the totals. Tied parameters count
/// once.
std::string summarize(const torch::nn::Module& module, const ModelSummaryOptions& options = {});

/// Prints `summarize` at the start of `fit`. The Trainer adds one unless `enable_model_summary` is off.
class ModelSummary : public Callback {
 public:
  using Options = ModelSummaryOptions;

  explicit ModelSummary(Options options = {});

  void on_fit_start(Context& context, const Event& event) override;

 private:
  Options options_;
};

}  // namespace fulgur
