#pragma once

#include <functional>
#include <string_view>

#include <fulgur/callbacks/model_checkpoint.h>

namespace fulgur::detail {

/// Fills the fields of ModelCheckpoint's `filename` as Python would: "epoch" and "step" as integers, and others as
/// floats. Throws if it is malformed.
std::string checkpoint_name(std::string_view pattern, bool insert_names,
                            const std::function<std::optional<double>(std::string_view)>& value_of);

/// `options` with their defaults filled in. Throws if they can't work.
ModelCheckpointOptions resolved(ModelCheckpointOptions options);

}  // namespace fulgur::detail
