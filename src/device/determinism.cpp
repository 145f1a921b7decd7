#include "device/determinism.h"

#include <cstdlib>

#include <ATen/Context.h>

#include "base/messages.h"
#include "libtorch/errors.h"

namespace fulgur::detail {

DeterminismScope::Flags DeterminismScope::Flags::current() {
  const at::Context& torch = at::globalContext();
  return {.algorithms = torch.deterministicAlgorithms(),
          .benchmark = torch.benchmarkCuDNN(),
          .cudnn = torch.deterministicCuDNN(),
          .onednn = torch.deterministicMkldnn(),
          .warn_only = torch.deterministicAlgorithmsWarnOnly()};
}

void DeterminismScope::Flags::apply() const {
  at::Context& torch = at::globalContext();
  torch.setDeterministicAlgorithms(algorithms, warn_only);
  torch.setBenchmarkCuDNN(benchmark);
  torch.setDeterministicCuDNN(cudnn);
  torch.setDeterministicMkldnn(onednn);
}

DeterminismScope::DeterminismScope(std::optional<Deterministic> mode, std::optional<bool> benchmark,
                                   std::function<std::string()> where)
    : mode_(mode), where_(std::move(where)) {
  if (!mode && !benchmark) return;
  const bool on = mode && mode != Deterministic::Off;
  Flags flags = earlier_flags_.emplace(Flags::current());
  if (mode) {
    flags.algorithms = flags.cudnn = flags.onednn = on;
    flags.warn_only = mode == Deterministic::Warn;
  }
  flags.benchmark = benchmark.value_or(flags.benchmark && !on);
  flags.apply();

  if (on) {
    if (const char* value = std::getenv(cublas_workspace_variable)) earlier_workspace_ = value;
    // cuBLAS is reproducible with either of two settings, and the user may have chosen the smaller.
    set_workspace_ = earlier_workspace_ != ":16:8";
    if (set_workspace_) ::setenv(cublas_workspace_variable, ":4096:8", 1);
  }
  if (mode == Deterministic::Warn) c10::WarningUtils::set_warning_handler(this);
}

DeterminismScope::~DeterminismScope() {
  if (mode_ == Deterministic::Warn) c10::WarningUtils::set_warning_handler(earlier_handler_);
  if (earlier_flags_) earlier_flags_->apply();
  if (!set_workspace_) return;
  if (earlier_workspace_) {
    ::setenv(cublas_workspace_variable, earlier_workspace_->c_str(), 1);
  } else {
    ::unsetenv(cublas_workspace_variable);
  }
}

void DeterminismScope::explain(const c10::Error& error) const {
  if (mode_ != Deterministic::Strict) return;
  if (const auto op = non_deterministic_op(error.msg())) {
    fail(
        "Trainer: {} has no deterministic implementation, and was called in {}. Replace the op, or set deterministic "
        "to Deterministic::Warn to run on and list all such ops.",
        *op, where_());
  }
}

void DeterminismScope::process(const c10::Warning& warning) {
  const auto op = non_deterministic_op(warning.msg());
  if (!op) {
    earlier_handler_->process(warning);
  } else if (named_ops_.emplace(*op).second) {
    warn("{} has no deterministic implementation, so runs may differ. It was first called in {}.", *op, where_());
  }
}

}  // namespace fulgur::detail
