#include "c/hosted_config.h"

#include <fulgur/supervised/supervised_module.h>

#include "base/messages.h"
#include "cli/other_keys.h"
#include "cli/saved_run.h"
#include "config/merge.h"

namespace fulgur::detail {
namespace {

constexpr std::string_view guest_defaults = R"(
trainer:
  auto_requeue: false
  enable_model_summary: false
  enable_progress_bar: false
  handle_signals: false
)";

std::filesystem::path path_under(const Value& config, std::string_view key) {
  const auto* path = config.find(key)->get_if<std::string>();
  return path ? *path : "";
}

}  // namespace

const Schema& hosted_schema() {
  static const Schema schema({.data = struct_option,
                              .invoke = nullptr,
                              .model = describe_options_of<SupervisedModule>,
                              .takes_optimizer = true},
                             {});
  return schema;
}

HostedConfig read_hosted_config(const std::filesystem::path& path, const std::string& ckpt_path) {
  std::vector<Layer> layers{{.document = parse_yaml(guest_defaults, "defaults"), .origin = "defaults"},
                            {.document = read_yaml_file(path), .origin = path.string()}};
  require(!layers.back().document.value.is_null(), "{:?} is empty. Name at least the model's file, in model.path.",
          path.string());
  translate_other_keys(layers.back());
  Value config = resolve(hosted_schema().root(), layers, subcommand_names(), "fit");
  if (!ckpt_path.empty()) entry(config, "ckpt_path") = ckpt_path;
  return {path, std::move(config), {layers, hosted_schema().root().initial, "fit"}};
}

TrainerOptions hosted_trainer_options(const Value& config, std::optional<MpiCommunicator> communicator) {
  TrainerOptions options = Schema::trainer_options(config);
  options.auto_requeue = options.auto_requeue.value_or(false);
  options.communicator = communicator;
  if (communicator) return options;
  require(options.devices.count().value_or(1) == 1 && options.num_nodes == 1,
          "the config asks for several devices or nodes, but the C interface starts no processes. Start them with MPI "
          "and pass a communicator, or remove trainer.devices and trainer.num_nodes.");
  if (!options.devices.count()) options.devices = 1;
  // The others would join a launcher's job, and are the same for one process.
  options.strategy = Strategy::Auto;
  return options;
}

StartOptions start_options(const Value& config) {
  return {.ckpt_path = path_under(config, "ckpt_path"),
          .restore = read_options<RestoreOptions>(*config.find("restore")),
          .strict = *config.find("strict") == true,
          .weights_path = path_under(config, "weights_path")};
}

}  // namespace fulgur::detail
