#include "c/solver_config.h"

#include <fulgur/supervised/supervised_module.h>

#include "base/messages.h"
#include "config/yaml_reader.h"

namespace fulgur::detail {
namespace {

/// The terminal and the signals are the solver's, and its subdomains are no random samples.
constexpr std::string_view solver_defaults = R"(
optimizer: AdamW
trainer:
  auto_requeue: false
  enable_model_summary: false
  enable_progress_bar: false
  handle_signals: false
  skip_nonfinite_steps: true
  sync_batchnorm: true
)";

}  // namespace

RunConfig read_solver_config(const std::string& path, const char* ckpt_path) {
  static const Schema schema({.data = [] { return describe(SolverData()); },
                              .model = describe_options_of<SupervisedModule>,
                              .model_type = &typeid(SupervisedModule)},
                             {});
  std::vector<Layer> given{{.document = read_yaml_file(path), .origin = path}};
  require(!given.front().document.value.is_null(),
          "{:?} is empty. Give at least the model, in model.mlp or model.path.", path);
  if (ckpt_path != nullptr && *ckpt_path != '\0')
    given.push_back({.document = {.value = escape_references(ckpt_path)}, .origin = "ckpt_path", .route = "ckpt_path"});
  return {schema, {.document = parse_yaml(solver_defaults, "defaults"), .origin = "defaults"}, given, {"fit"}};
}

TrainerOptions for_ranks(TrainerOptions options, std::optional<MpiCommunicator> communicator) {
  options.auto_requeue = options.auto_requeue.value_or(false);
  options.communicator = communicator;
  if (options.virtual_ranks) options.sync_batchnorm = false;
  if (communicator) return options;
  require(options.devices.count().value_or(1) == 1 && options.num_nodes == 1,
          "the config asks for several devices or nodes, but the C interface starts no processes. Start them with MPI "
          "and pass a communicator, or remove trainer.devices and trainer.num_nodes.");
  if (!options.devices.count()) options.devices = 1;
  // The others would join a launcher's job, and are the same for one process.
  options.strategy = Strategy::Auto;
  return options;
}

}  // namespace fulgur::detail
