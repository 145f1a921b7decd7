#pragma once

#include <fulgur/loggers/wandb_logger.h>

namespace fulgur::detail {

/// `options` with one way of saying each thing: empty text is unset, `id` and `project` come from the environment
/// where they are unset, `id` and `mode` stand for `version` and `offline`, and paths are absolute. Throws for what
/// `wandb.init` would refuse, since that is only heard of while training.
WandbLoggerOptions resolved(WandbLoggerOptions options);

/// The arguments of `wandb.init` that resolved options give, but for `resume`.
Value::Dict wandb_arguments(const WandbLoggerOptions& options, const std::string& id, const std::string& dir);

}  // namespace fulgur::detail
