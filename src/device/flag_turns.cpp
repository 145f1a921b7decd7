#include "device/flag_turns.h"

#include <cstdlib>
#include <functional>

#include <ATen/Parallel.h>
#include <c10/core/DefaultDtype.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include "launch/environment.h"

namespace fulgur::detail {

FlagTurns::Flags FlagTurns::Flags::current() {
  return {.anomalies = torch::autograd::AnomalyMode::is_enabled(),
          .checks_nan = torch::autograd::AnomalyMode::should_check_nan(),
          .default_type = c10::get_default_dtype(),
          .determinism = DeterminismScope::Flags::current(),
          .threads = at::get_num_threads(),
          .warnings = c10::WarningUtils::get_warning_handler(),
          .workspace = variable(cublas_workspace_variable)};
}

// Loaders' threads may be reading them, so only those that differ are written.
void FlagTurns::Flags::apply() const {
  const Flags now = current();
  if (anomalies != now.anomalies || checks_nan != now.checks_nan)
    torch::autograd::AnomalyMode::set_enabled(anomalies, checks_nan);
  if (default_type != now.default_type) c10::set_default_dtype(default_type);
  if (determinism != now.determinism) determinism.apply();
  if (threads != now.threads) at::set_num_threads(threads);
  c10::WarningUtils::set_warning_handler(warnings);
  if (workspace == now.workspace) return;
  workspace ? ::setenv(cublas_workspace_variable, workspace->c_str(), 1) : ::unsetenv(cublas_workspace_variable);
}

// A call from a hook of another starts from that one's flags.
FlagTurns::FlagTurns() {
  hand_to(latest_running());
  before_ = Flags::current();
  resume();
}

FlagTurns::~FlagTurns() {
  is_running_ = is_in_force_ = false;
  FlagTurns* const running = latest_running();
  hand_to(running ? running : PerThread<FlagTurns>::latest([&](const FlagTurns& other) { return &other != this; }));
}

void FlagTurns::resume() {
  is_running_ = true;
  if (!is_in_force_) hand_to(this);
}

void FlagTurns::pause() {
  is_running_ = false;
  if (FlagTurns* const running = latest_running()) hand_to(running);
}

FlagTurns* FlagTurns::latest_running() { return PerThread<FlagTurns>::latest(std::mem_fn(&FlagTurns::is_running_)); }

void FlagTurns::hand_to(FlagTurns* next) {
  FlagTurns* const last = PerThread<FlagTurns>::latest(std::mem_fn(&FlagTurns::is_in_force_));
  if (last == next) return;
  if (last) {
    last->is_in_force_ = false;
    last->own_ = Flags::current();
  }
  if (next) {
    next->is_in_force_ = true;
    if (next->own_) next->own_->apply();
  } else {
    last->before_.apply();
  }
}

}  // namespace fulgur::detail
