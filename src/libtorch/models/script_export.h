#pragma once

#include <functional>
#include <string>

#include <ATen/core/Tensor.h>

#include "base/input.h"

namespace fulgur::detail {

/// The TorchScript file `input` in eval mode, with the `weight` of each name and with one extra file. If it
/// `switches_off`, that goes for the mode that a trace has written into its ops too.
std::string trained_script(Input& input, const std::function<at::Tensor(const std::string&)>& weight, bool switches_off,
                           const std::string& extra_name, const std::string& extra_content);

}  // namespace fulgur::detail
