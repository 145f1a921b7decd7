#include "device/flag_turns.h"

#include <cstdlib>

#include <ATen/Parallel.h>
#include <c10/core/DefaultDtype.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include "launch/environment.h"

namespace fulgur::detail {

GlobalFlags GlobalFlags::current() {
  return {.anomalies = torch::autograd::AnomalyMode::is_enabled(),
          .checks_nan = torch::autograd::AnomalyMode::should_check_nan(),
          .default_type = c10::get_default_dtype(),
          .determinism = DeterminismScope::Flags::current(),
          .threads = at::get_num_threads(),
          .warnings = c10::WarningUtils::get_warning_handler(),
          .workspace = variable(cublas_workspace_variable)};
}

// Loaders' threads may be reading them, so only those that differ are written.
void GlobalFlags::apply() const {
  const GlobalFlags now = current();
  if (anomalies != now.anomalies || checks_nan != now.checks_nan)
    torch::autograd::AnomalyMode::set_enabled(anomalies, checks_nan);
  if (default_type != now.default_type) c10::set_default_dtype(default_type);
  if (determinism != now.determinism) determinism.apply();
  if (threads != now.threads) at::set_num_threads(threads);
  c10::WarningUtils::set_warning_handler(warnings);
  if (workspace == now.workspace) return;
  workspace ? ::setenv(cublas_workspace_variable, workspace->c_str(), 1) : ::unsetenv(cublas_workspace_variable);
}

}  // namespace fulgur::detail
