#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace fulgur::detail {

/// Fills the fields of ModelCheckpoint's `filename` as Python would: "epoch" and "step" as integers, and others as
/// floats. Throws if it is malformed.
std::string checkpoint_name(std::string_view pattern, bool insert_names,
                            const std::function<std::optional<double>(std::string_view)>& value_of);

}  // namespace fulgur::detail
