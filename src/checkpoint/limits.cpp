#include "checkpoint/limits.h"

#include <fulgur/state/state_dict.h>

#include "base/messages.h"
#include "distributed/replica.h"
#include "formats/zip.h"
#include "state/formats.h"

namespace fulgur::detail {

void check_can_save(const torch::nn::Module& module, std::int64_t ranks, bool has_gradients) {
  constexpr std::string_view refusal = "Trainer: a checkpoint of this module can't be saved";
  // Itself, four of an optimizer, and three for an average or pruning.
  const std::int64_t per_parameter = 8 + (has_gradients ? ranks : 0);
  const std::int64_t parameters = std::ssize(distinct_parameters(module));
  const std::int64_t tensors = parameters * per_parameter + std::ssize(distinct_buffers(module)) * (ranks + 2);
  require(std::cmp_less_equal(tensors, max_zip_records),
          "{}: with its {} parameter tensors it may come to {} tensors, and the limit is {}. Keep many small ones in "
          "one, or turn enable_checkpointing off.",
          refusal, parameters, tensors, max_zip_records);
  try {
    check_writable(state_dict(module));
  } catch (const Error& error) {
    fail("{}: {}", refusal, error.what());
  }
}

}  // namespace fulgur::detail
