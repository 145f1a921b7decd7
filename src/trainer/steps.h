#pragma once

#include "trainer/trainer_impl.h"

namespace fulgur::detail {

/// `Trainer::start`: the fit loop, driven from outside.
std::unique_ptr<Stepper> make_stepper(TrainerImpl& trainer, ModuleBase& module, const std::set<Stage>& missing_steps,
                                      Sources val, const StartOptions& options);

}  // namespace fulgur::detail
