// The options of a `SupervisedModule` that go into an exported file, and come back from it.
#pragma once

#include <fulgur/supervised/supervised_module.h>

namespace fulgur::detail {

/// `given`, with those of its model's file for what it leaves open. That may set `mlp` beside `path`.
SupervisedModuleOptions with_options_of_file(const SupervisedModuleOptions& given);

/// Those that say what `module` computes and logs, rather than how it was trained.
Value options_to_export(const SupervisedModule& module);

}  // namespace fulgur::detail
