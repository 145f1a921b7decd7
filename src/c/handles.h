// What the numbers that C programs hold stand for. A handle is only ever looked up, so a wrong one does no harm.
#pragma once

#include <memory>

#include <fulgur/c.h>

#include "c/solver_trainer.h"
#include "supervised/served_model.h"

namespace fulgur::detail {

/// One of the two is set.
struct Handled {
  std::shared_ptr<SolverTrainer> trainer{};
  std::shared_ptr<ServedModel> model{};
};

fulgur_trainer add_handle(Handled object);
/// Returns once no `with_handle` is using a model of it.
void remove_handle(fulgur_trainer handle);

/// Both throw for a wrong one. Threads in the second share no memory that they write to, and so don't slow each other.
Handled look_up(fulgur_trainer handle);
void with_handle(fulgur_trainer handle, c10::function_ref<void(ServedModel&)> if_model,
                 c10::function_ref<void(SolverTrainer&)> if_trainer);

}  // namespace fulgur::detail
