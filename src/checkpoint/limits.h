#pragma once

#include <cstdint>

namespace torch::nn {
class Module;
}

namespace fulgur::detail {

/// Throws if a checkpoint of `module` on so many ranks could not be written, so that nobody trains first to learn that.
void check_can_save(const torch::nn::Module& module, std::int64_t ranks, bool has_gradients);

}  // namespace fulgur::detail
