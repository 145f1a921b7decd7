#pragma once

// What C++'s torch::save writes: a TorchScript archive whose classes have attributes and no methods.

#include <fulgur/state/state.h>

#include "formats/zip.h"

namespace fulgur::detail {

bool is_libtorch_archive(const ZipReader& zip);

/// Whether a TorchScript archive defines a function, and so is a program. Its code is only searched.
bool defines_functions(ZipReader& zip);

/// The attributes of nested objects as one dict, under the keys of a `state_dict`.
State flatten_attributes(const State& object);

}  // namespace fulgur::detail
