#include "cli/notes.h"

#include <algorithm>
#include <initializer_list>

#include "base/text.h"
#include "config/yaml_reader.h"

namespace fulgur::detail {
namespace {

struct Meaning {
  std::string_view subject;
  std::string_view option;
  std::string_view text;
};

/// The comments in the options' structs.
const std::initializer_list<Meaning> meanings{
#include "cli/meanings.inc"
};

/// What only the command line has. A line `name: meaning` explains an option. A line `name = value` gives Lightning's
/// default for one that Fulgur lacks, and `name = any` says that it can't change a result or a file.
struct Note {
  std::string_view subjects;
  std::string_view lines;
};

const std::initializer_list<Note> notes{
    {"Config", R"(
ckpt_path: Start from this checkpoint, or from the last or the best. It also gives the model's options and the seed new defaults
data: Data:
lr_scheduler: Drives the optimizer that --optimizer names
model: Model:
optimizer: Takes the place of what the model's configure_optimizers returns
restore: What fit takes from ckpt_path, besides the weights:
strict: Whether it is an error, rather than a warning, if a file lacks weights of the model or has others. Off, fit also leaves out those of weights_path that have another shape, as an old head does
weights_path: Start from the weights in this checkpoint or file of weights, as a new run
weights_rename: Prefixes of the keys in weights_path, each with what the model calls it, as in {backbone: encoder}
seed_everything: The seed. true picks one at random, and false leaves the generators as they are
trainer: Trainer:
return_predictions = any
verbose = any
weights_only = any)"},

    {"Trainer", R"(
callbacks: Add one with +=. The flags that follow, such as --trainer.callbacks.patience, are for that one
logger: true is a CSVLogger in default_root_dir, and false none. Naming any replaces that; += adds more
barebones = false
enable_autolog_hparams = true
model_registry = null
plugins = [])"},

    {"DDPStrategy", R"(
accelerator = null
batched_grad_copy = any
broadcast_buffers = true
bucket_cap_mb = any
bucket_cap_mb_list = any
check_reduction = any
checkpoint_io = null
cluster_environment = null
ddp_comm_hook = null
ddp_comm_state = null
ddp_comm_wrapper = null
delay_all_reduce_named_params = null
device_mesh = null
dim = 0
forward_sync_buffers = null
gradient_as_bucket_view = any
init_sync = true
mixed_precision = null
model_averaging_period = null
output_device = null
parallel_devices = null
param_to_hook_all_reduce = null
precision_plugin = null
process_group = null
process_group_backend = any
skip_all_reduce_unused_params = any
start_method = any
static_graph = any
timeout = any)"},
    {"FSDPStrategy", R"(
accelerator = null
activation_checkpointing = null
activation_checkpointing_policy = null
auto_wrap_policy = null
checkpoint_io = null
cluster_environment = null
cpu_offload = null
device_mesh = null
mixed_precision = null
parallel_devices = null
precision_plugin = null
process_group_backend = any
state_dict_type = sharded
timeout = any)"},
    {"AdvancedProfiler PyTorchProfiler SimpleProfiler", R"(
dirpath = null
filename = null)"},
    {"PyTorchProfiler", R"(
emit_nvtx = false
export_to_chrome = true
group_by_input_shapes = false
record_module_names = true
record_shapes = false
row_limit = any
sort_by_key = any
table_kwargs = any)"},
    {"SimpleProfiler", "extended = any"},

    {"BackboneFinetuning", R"(
initial_denom_lr = 10.0
lambda_func = lightning.pytorch.callbacks.finetuning.multiplicative
rounding = any)"},
    {"EarlyStopping", "log_rank_zero_only = any"},
    {"ModelCheckpoint", "save_on_exception = false"},
    {"ModelPruning", R"(
apply_pruning = true
make_pruning_permanent = true
resample_parameters = false)"},
    {"ProgressBar", R"(
console_kwargs = any
leave = any
process_position = any
refresh_rate = any
theme = any)"},
    {"ModelSummary", "header_style = any"},
    {"StochasticWeightAveraging", R"(
avg_fn = null
device = any)"},
    {"ThroughputMonitor", R"(
length_fn = null
separator = /
window_size = 100)"},
    {"EMAWeightAveraging", "decay: The share of the average that each update keeps. Unset, it is 0.999"},

    {"CSVLogger", "flush_logs_every_n_steps = any"},
    {"MLFlowLogger", R"(
log_model = false
save_dir = ./mlruns
synchronous = any)"},
    {"TensorBoardLogger", R"(
default_hp_metric = any
log_graph = false
sub_dir = null)"},
    {"WandbLogger", R"(
add_file_policy = any
allow_val_change = any
anonymous = false
checkpoint_name = any
config_exclude_keys = []
config_include_keys = null
dir = any
experiment = null
force = false
fork_from = null
log_model = false
magic = false
monitor_gym = any
reinit = any
resume_from = null
save_code = false
settings = null
sync_tensorboard = false
tensorboard = false)"},

    {"Adagrad Adam AdamW RMSprop SGD", R"(
capturable = any
differentiable = false
foreach = any)"},
    {"Adagrad", "fused = false"},
    {"Adam", "decoupled_weight_decay = false"},

    {"Schedule", "last_epoch = -1"},
};

}  // namespace

void add_notes(Option& options, std::string_view subject) {
  const std::string_view declared_as = subject == "EMAWeightAveraging" ? "WeightAveraging" : subject;
  for (const Meaning& meaning : meanings) {
    const auto field = std::ranges::find(options.parts, meaning.option, &Option::name);
    if (meaning.subject == declared_as && field != options.parts.end()) field->meaning = meaning.text;
  }
  for (const Note& note : notes) {
    if (std::ranges::count(split(note.subjects, ' '), subject) == 0) continue;
    for (const std::string_view line : split(note.lines, '\n')) {
      if (line.ends_with(" = any")) {
        options.ignored.emplace_back(line.substr(0, line.find(' ')));
      } else if (const std::size_t equals = line.find(" = "); equals < line.find(':')) {
        options.lacking.emplace_back(line.substr(0, equals), parse_yaml(line.substr(equals + 3), subject).value);
      } else {
        explain(options, line, subject);
      }
    }
  }
}

}  // namespace fulgur::detail
