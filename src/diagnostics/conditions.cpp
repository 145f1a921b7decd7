#include "diagnostics/conditions.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>

#include <fulgur/config/to_value.h>

#include "base/file.h"
#include "base/messages.h"
#include "config/json.h"
#include "config/yaml.h"
#include "device/hardware.h"
#include "kernels/tuned_kernels.h"
#include "libtorch/version.h"

namespace fulgur::detail {

Value conditions_of(Context& context, std::uint64_t seed) {
  const at::Context& torch = at::globalContext();
  const TrainerOptions& options = context.options();
  return Value::Dict{{"fulgur", FULGUR_VERSION},
                     {"libtorch", libtorch_version},
                     {"compiler", __VERSION__},
                     {"cpu_capability", at::get_cpu_capability()},
                     {"kernels", describe_kernels(are_tuned(options.kernels, context.device()))},
                     {"accelerator", context.accelerator().name()},
                     {"threads", at::get_num_threads()},
                     {"processes", context.world_size()},
                     {"virtual_ranks", to_value(options.virtual_ranks)},
                     {"seed", std::to_string(seed)},
                     {"precision", to_value(options.precision)},
                     {"memory_format", to_value(options.memory_format)},
                     {"deterministic_algorithms", torch.deterministicAlgorithms()},
                     {"cudnn_benchmark", torch.benchmarkCuDNN()},
                     {"onednn", torch.userEnabledMkldnn()}};
}

void record_conditions(Context& context, std::uint64_t seed) {
  if (!context.is_global_zero()) return;
  const bool has_folder =
      std::ranges::any_of(context.loggers(), [](const auto& logger) { return logger->log_dir().has_value(); });
  if (!has_folder && !context.options().audit) return;
  make_folder(context.log_dir());
  replace_file(context.log_dir() / "environment.yaml",
               [&](OutputFile& file) { file.write(to_yaml(conditions_of(context, seed))); });
}

void compare_conditions(Context& context, std::uint64_t seed, const Value& saved) {
  const Value present = conditions_of(context, seed);
  std::vector<std::string> changes;
  for (const auto& [name, value] : *present.get_if<Value::Dict>()) {
    const Value* earlier = saved.find(name);
    // Where the number of processes matters, it has a warning of its own.
    if (earlier && *earlier != value && name != "processes")
      changes.push_back(text("{} was {} and is {}", name, to_json(*earlier), to_json(value)));
  }
  if (!changes.empty())
    warn("the checkpoint's run had other conditions, so the bits may differ: {}.", join(changes, "; "));
}

}  // namespace fulgur::detail
