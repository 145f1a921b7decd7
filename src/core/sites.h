#pragma once

// Every place where user code runs, and what it may log.

#include <fulgur/core/hooks.h>

#include "metrics/site.h"

namespace fulgur::detail {

struct Hook : Site {
  void (Hooks::*method)(Context&, const Event&);
};

namespace site {

#define FULGUR_HOOK(name, logging) \
  inline constexpr Hook name { {#name, Logging::logging}, &Hooks::name }

FULGUR_HOOK(setup, Never);
FULGUR_HOOK(teardown, Never);
FULGUR_HOOK(on_exception, Never);
FULGUR_HOOK(on_save_checkpoint, Never);
FULGUR_HOOK(on_load_checkpoint, Never);

FULGUR_HOOK(on_fit_start, Never);
FULGUR_HOOK(on_sanity_check_start, Never);
FULGUR_HOOK(on_sanity_check_end, Never);
FULGUR_HOOK(on_train_start, EpochOnly);
FULGUR_HOOK(on_train_epoch_start, EpochOnly);
FULGUR_HOOK(on_train_batch_start, StepByDefault);
FULGUR_HOOK(on_before_zero_grad, StepByDefault);
FULGUR_HOOK(on_before_backward, StepByDefault);
FULGUR_HOOK(on_after_backward, StepByDefault);
FULGUR_HOOK(on_before_optimizer_step, StepByDefault);
FULGUR_HOOK(on_train_batch_end, StepByDefault);
FULGUR_HOOK(on_train_epoch_end, EpochOnly);
FULGUR_HOOK(on_train_end, Never);
FULGUR_HOOK(on_fit_end, Never);

FULGUR_HOOK(on_validation_start, EpochOnly);
FULGUR_HOOK(on_validation_epoch_start, EpochOnly);
FULGUR_HOOK(on_validation_batch_start, EpochByDefault);
FULGUR_HOOK(on_validation_batch_end, EpochByDefault);
FULGUR_HOOK(on_validation_epoch_end, EpochOnly);
FULGUR_HOOK(on_validation_end, Never);

FULGUR_HOOK(on_test_start, EpochOnly);
FULGUR_HOOK(on_test_epoch_start, EpochOnly);
FULGUR_HOOK(on_test_batch_start, EpochByDefault);
FULGUR_HOOK(on_test_batch_end, EpochByDefault);
FULGUR_HOOK(on_test_epoch_end, EpochOnly);
FULGUR_HOOK(on_test_end, Never);

FULGUR_HOOK(on_predict_start, Never);
FULGUR_HOOK(on_predict_epoch_start, Never);
FULGUR_HOOK(on_predict_batch_start, Never);
FULGUR_HOOK(on_predict_batch_end, Never);
FULGUR_HOOK(on_predict_epoch_end, Never);
FULGUR_HOOK(on_predict_end, Never);

#undef FULGUR_HOOK

inline constexpr Site training_step{"training_step", Logging::StepByDefault};
inline constexpr Site backward{"backward", Logging::StepByDefault};
inline constexpr Site gradient_clipping{"configure_gradient_clipping", Logging::StepByDefault};
inline constexpr Site validation_step{"validation_step", Logging::EpochByDefault};
inline constexpr Site test_step{"test_step", Logging::EpochByDefault};
inline constexpr Site predict_step{"predict_step"};

inline constexpr Site prepare_data{"prepare_data"};
inline constexpr Site configure_optimizers{"configure_optimizers"};
inline constexpr Site optimizer_step{"the optimizer's step"};
inline constexpr Site loggers{"the loggers"};
inline constexpr Site saving{"saving a checkpoint"};
inline constexpr Site loading{"a data loader"};
inline constexpr Site batch_transfer{"a batch transfer hook"};
inline constexpr Site trainer{"the Trainer"};

}  // namespace site
}  // namespace fulgur::detail
