#pragma once

// A LibTorch optimizer shows its state only through TorchScript archives, and loading one of those can run code. So
// checkpoints hold the archive's values, and the only archives ever loaded are those made here.

#include <fulgur/state/state.h>

namespace torch::optim {
class Optimizer;
}

namespace fulgur::detail {

State archive_of(const torch::optim::Optimizer& optimizer);
void load_archive(torch::optim::Optimizer& optimizer, const State& archive);

}  // namespace fulgur::detail
