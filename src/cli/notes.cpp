#include "cli/notes.h"

#include <algorithm>
#include <initializer_list>

#include "base/text.h"
#include "config/yaml_reader.h"

namespace fulgur::detail {
namespace {

/// A line `name: meaning` explains an option. A line `name = value` gives Lightning's default for one that Fulgur
/// lacks.
struct Note {
  std::string_view subjects;
  std::string_view lines;
};

const std::initializer_list<Note> notes{
    {"Config", R"(
ckpt_path: Start from this checkpoint, or from the last. A file also gives the model's options and the seed new defaults
data: Data:
lr_scheduler: Drives the optimizer that --optimizer names
model: Model:
optimizer: Takes the place of what the model's configure_optimizers returns
seed_everything: The seed. true picks one at random, and false leaves the generators as they are
trainer: Trainer:
return_predictions = false
verbose = true
weights_only = true)"},

    {"Trainer", R"(
accelerator: The kind of device. auto takes a GPU if there is one
accumulate_grad_batches: Batches whose gradients add up to one optimizer step
audit: Write fingerprints of each step, for fulgur diff
audit_step: At this global step, the audit also records the output of each op
benchmark: Let cuDNN time its kernels and pick the fastest
callbacks: Add one with +=. The flags that follow, such as --trainer.callbacks.patience, are for that one
check_val_every_n_epoch: Validate only in every Nth epoch. With null, val_check_interval counts across epochs
default_root_dir: Where the default logger puts fulgur_logs/. A named logger has its own save_dir
detect_anomaly: Stop at the first backward op that gives NaN, and show its forward op. Slow
deterministic: Use deterministic kernels, and stop or warn at an op that has none
devices: How many processes to run on each node, or on which devices
enable_checkpointing: Use a ModelCheckpoint if none is among the callbacks
enable_model_summary: Use a ModelSummary if none is among the callbacks
enable_progress_bar: Use a ProgressBar if none is among the callbacks
fast_dev_run: Run just this many batches of each kind, and store nothing. true is one
find_unused_parameters: With several ranks, allow a loss that leaves some parameters without a gradient
gradient_clip_algorithm: Whether to limit the norm of all gradients, or each element
gradient_clip_val: The limit for clipping
handle_signals: Save a checkpoint and stop on SIGTERM, SIGINT and SIGUSR1
inference_mode: Run validate, test and predict in inference mode rather than just without gradients
limit_predict_batches: How much of each prediction loader to use. 1 is one batch, and 1.0 is all
limit_test_batches: How much of each test loader to use
limit_train_batches: How much of the training loader to use in an epoch
limit_val_batches: How much of each validation loader to use. 0 skips validation
log_every_n_steps: How often training's step values go to the loggers. 0 is never
log_gpu_memory: Log the memory in use on each of this node's GPUs, or its least and most
logger: true is a CSVLogger in default_root_dir, and false none. Naming any replaces that; += adds more
max_epochs: -1 is no limit. With null, it is 1000 unless steps or time are limited
max_steps: Optimizer steps. -1 is no limit
max_time: Ask to stop after training for this long, as DD:HH:MM:SS
memory_format: The layout of tensors with 4 or 5 dimensions
min_epochs: A request to stop waits for this many epochs
min_steps: A request to stop waits for this many optimizer steps
num_nodes: Machines in the job
num_sanity_val_steps: Validation batches to run before training. -1 is all
num_threads: LibTorch's threads in each process. With null, a share of the cores, or one for virtual ranks
overfit_batches: Train and validate on only this much, unshuffled
precision: The floating-point type of the model, or with mixed that of suitable ops
profile_batches: How many batches a trace records
profile_warmup: Batches that run before the trace starts
profiler: Print where the time went, or write a trace of each op
rank_timeout: How long a rank waits for another before it ends the job
reload_dataloaders_every_n_epochs: Ask the data module for new loaders every N epochs. 0 is never
save_in_background: Write checkpoints on another thread
strategy: All mean data-parallel training. Any ddp joins a launcher's job even with one device
sync_batchnorm: Let batch norms take their statistics from the batches of all ranks
use_distributed_sampler: Give each rank its own part of every loader
val_check_interval: How often to validate within an epoch
virtual_ranks: Train as this many ranks, with the same bits on any number of processes that divides it
barebones = false
enable_autolog_hparams = true
model_registry = null
plugins = [])"},

    {"DDPStrategy", R"(
accelerator = null
batched_grad_copy = false
broadcast_buffers = true
bucket_cap_mb = null
bucket_cap_mb_list = null
check_reduction = false
checkpoint_io = null
cluster_environment = null
ddp_comm_hook = null
ddp_comm_state = null
ddp_comm_wrapper = null
delay_all_reduce_named_params = null
device_mesh = null
dim = 0
forward_sync_buffers = null
gradient_as_bucket_view = false
init_sync = true
mixed_precision = null
model_averaging_period = null
output_device = null
parallel_devices = null
param_to_hook_all_reduce = null
precision_plugin = null
process_group = null
process_group_backend = null
skip_all_reduce_unused_params = false
start_method = popen
static_graph = false
timeout = 0:30:00)"},
    {"PyTorchProfiler SimpleProfiler", R"(
dirpath = null
filename = null)"},
    {"PyTorchProfiler", R"(
emit_nvtx = false
export_to_chrome = true
group_by_input_shapes = false
record_module_names = true
record_shapes = false
row_limit = 20
sort_by_key = null
table_kwargs = null)"},
    {"SimpleProfiler", "extended = true"},

    {"BackboneFinetuning", R"(
backbone: The submodule to freeze, such as encoder.layers
backbone_initial_lr: Its first learning rate
backbone_initial_ratio_lr: Or else that, as a fraction of the first group's
lr_factor: What its learning rate is multiplied by in each later epoch
should_align: Let that grow no further than the first group's
train_bn: Its batch norms learn from the start
unfreeze_backbone_at_epoch: Counted from 0
verbose: Print both learning rates in each epoch
initial_denom_lr = 10.0
lambda_func = lightning.pytorch.callbacks.finetuning.multiplicative
rounding = 12)"},
    {"DeviceStatsMonitor", R"(
all_stats: Every statistic of a GPU's allocator, rather than the short set
cpu_stats: Whether to log the CPU's statistics. With null, only if the run is on the CPU)"},
    {"EarlyStopping", R"(
check_finite: Stop when the value is NaN or infinite
check_on_train_epoch_end: Check at the end of each training epoch rather than after each validation
divergence_threshold: Stop when the value is worse than this
min_delta: A smaller change is no improvement
mode: Which direction is better
monitor: The logged key to watch. Required
patience: Checks without improvement after which to stop
stopping_threshold: Stop when the value is better than this
strict: Whether it is an error when the key hasn't been logged
verbose: Print each improvement, and the reason for stopping
log_rank_zero_only = false)"},
    {"GradientAccumulationScheduler", "scheduling: From which epoch on to accumulate how many batches: {0: 8, 4: 2}"},
    {"LearningRateMonitor", R"(
log_momentum: Also log the momentum
log_weight_decay: Also log the weight decay
logging_interval: With null, each learning rate is logged at its scheduler's interval)"},
    {"ModelCheckpoint", R"(
auto_insert_metric_name: Write {val_loss} as val_loss=0.25 rather than 0.25
dirpath: Empty, it is checkpoints/ in the run's folder
enable_version_counter: Add -v1, -v2, ... to a name that is taken, rather than overwrite the file
every_n_epochs: Look only in every Nth epoch
every_n_train_steps: Look after every N optimizer steps
filename: Without .ckpt. A field is epoch, step or a logged key, and may have a format: {val_loss:.2f}
mode: Which direction is better
monitor: The logged key that ranks checkpoints. Empty, the newest is the best
save_last: Also keep the newest state as last.ckpt
save_on_train_epoch_end: Look at the end of each training epoch rather than after each validation
save_top_k: How many of the best to keep. -1 is all
save_weights_only: Leave out what only resuming needs
train_time_interval: Look whenever this much time has passed
verbose: Say at each look what was saved
save_on_exception = false)"},
    {"ModelPruning", R"(
amount: How many of the remaining weights or channels each pruning removes: a count or a fraction
parameter_names: What to prune in every layer
parameters_to_prune: Prune just these, such as encoder.0.weight
prune_on_train_epoch_end: With false, it prunes after each validation
pruning_dim: The dimension of the channels
pruning_fn: l1_unstructured, or ln_structured for whole channels
pruning_norm: The norm that ranks channels
scheduling: Prune only in these epochs, by these fractions: {4: 0.5, 9: 0.2}
use_global_unstructured: Rank the weights of all parameters together
use_lottery_ticket_hypothesis: After each pruning, set the remaining weights back to their first values
verbose: 1 prints the sparsity, and 2 that of each parameter too
apply_pruning = true
make_pruning_permanent = true
resample_parameters = false)"},
    {"ModelSummary", "max_depth: Levels of submodules to list. -1 is all"},
    {"OnExceptionCheckpoint", R"(
dirpath: Empty, it is checkpoints/ in the run's folder
every_n_train_steps: How often to renew the copy that is saved, besides at each epoch's start
filename: Without .ckpt)"},
    {"PredictionWriter", R"(
dirpath: Empty, it is predictions/ in the run's folder
write_interval: A file for each batch, or one for each loader)"},
    {"ProgressBar", R"(
line_interval: The time between lines when the output is not a terminal
console_kwargs = {}
leave = false
process_position = 0
refresh_rate = 100
refresh_rate = 1
theme = {description: "", progress_bar: null, progress_bar_finished: null, progress_bar_pulse: null,)"
                    R"( batch_progress: "", time: dim, processing_speed: dim underline, metrics: italic,)"
                    R"( metrics_text_delimiter: " ", metrics_format: .3f}
theme = {description: "", progress_bar: "#6206E0", progress_bar_finished: "#6206E0", progress_bar_pulse: "#6206E0",)"
                    R"( batch_progress: "", time: dim, processing_speed: dim underline, metrics: italic,)"
                    R"( metrics_text_delimiter: " ", metrics_format: .3f})"},
    {"SpikeDetection", R"(
atol: The least distance of a spike from the running mean
check_every_n_batches: How many losses to look at together
exclude_batches_path: The JSON file for the indices of the batches, or its folder
finite_only: NaN and infinities are always spikes
mode: Which direction is better
rtol: The least distance, in multiples of the mean
warmup: Batches at the start of each epoch whose finite losses are no spikes
window: Losses in the running mean)"},
    {"ThroughputMonitor", R"(
length_fn = null
separator = /
window_size = 100)"},
    {"Timer", R"(
duration: Ask to stop after training for this long. With null, the timer only measures
interval: Whether to look at the time after each batch or each epoch
verbose: Say so when the time is up)"},
    {"EMAWeightAveraging WeightAveraging", R"(
decay: The share of the average that an update keeps. With null, all updates count equally; for EMA it is 0.999
device: Where the average is kept. With null, beside the model
update_bn: At the end, measure the statistics of batch norms anew
update_every_n_steps: Update after every Nth optimizer step. 0 is never
update_starting_at_epoch: Also update at the end of this epoch and each later one
update_starting_at_step: Earlier steps cause no updates
use_buffers: Average the buffers too)"},

    {"CSVLogger MLFlowLogger TensorBoardLogger", "prefix: Put before each key, with a hyphen"},
    {"CSVLogger TensorBoardLogger", R"(
name: The experiment's folder within save_dir
save_dir: Where the experiment's folder is
version: The run's folder. A number N means version_N, and null a new number)"},
    {"CSVLogger", "flush_logs_every_n_steps = 100"},
    {"MLFlowLogger", R"(
artifact_location: Where the server keeps the artifacts of an experiment that this logger creates
experiment_name: Created if the server doesn't have it
flush_timeout: How long the end of the run waits for the server
max_queue: How many values may wait for the server before the oldest are dropped
run_id: An existing run to log to
run_name: The name of a new run
tags: Set on the run
tracking_uri: The server's address. With null, it is MLFLOW_TRACKING_URI
log_model = false
save_dir = ./mlruns
synchronous = false)"},
    {"TensorBoardLogger", R"(
default_hp_metric = true
log_graph = false
sub_dir = null)"},

    {"Adagrad Adam AdamW RMSprop SGD", R"(
lr: The learning rate
maximize: Climb the loss rather than descend it
weight_decay: How strongly the weights are drawn to zero
capturable = false
differentiable = false
foreach = null)"},
    {"Adagrad Adam AdamW RMSprop", "eps: Added to the denominator"},
    {"Adam AdamW SGD", "fused: Update all parameters in one kernel"},
    {"RMSprop SGD", "momentum: The share of the last update that carries over"},
    {"Adagrad", R"(
initial_accumulator_value: What the sums of squared gradients start from
lr_decay: How fast the learning rate falls with the steps
fused = false)"},
    {"Adam AdamW", R"(
amsgrad: Divide by the largest second moment so far
betas: The decay of the first and the second moment)"},
    {"Adam", "decoupled_weight_decay = false"},
    {"RMSprop", R"(
alpha: The decay of the squared gradients' average
centered: Divide by the gradient's deviation rather than its magnitude)"},
    {"SGD", R"(
dampening: The share of the gradient that is kept out of the momentum
nesterov: Use Nesterov's momentum)"},

    {"Schedule", R"(
frequency: Step on every Nth epoch, or every Nth batch of an epoch
interval: Whether to step after each optimizer step or each epoch
monitor: The logged key that ReduceLROnPlateau watches
name: What LearningRateMonitor logs the learning rate as
strict: Whether it is an error when that key hasn't been logged
last_epoch = -1)"},
    {"CosineAnnealingLR CosineAnnealingWarmRestarts", "eta_min: The lowest learning rate"},
    {"CosineAnnealingLR", "T_max: Steps until the lowest learning rate. Required"},
    {"CosineAnnealingWarmRestarts", R"(
T_0: Steps until the first restart. Required
T_mult: How many times longer each wave is than the last)"},
    {"ExponentialLR MultiStepLR StepLR", "gamma: What the learning rate is multiplied by"},
    {"LinearLR", R"(
end_factor: The factor on the learning rate at the end
start_factor: The factor at the start
total_iters: Steps from the one to the other)"},
    {"MultiStepLR", "milestones: The steps at which the learning rate changes"},
    {"OneCycleLR", R"(
anneal_strategy: The shape of the rise and the fall
base_momentum: The momentum at the peak of the learning rate
cycle_momentum: Move the momentum against the learning rate
div_factor: The first learning rate is max_lr divided by this
epochs: With steps_per_epoch, another way to give total_steps
final_div_factor: The last learning rate is the first divided by this
max_lr: The peak of the learning rate. Required
max_momentum: The momentum at the start and the end
pct_start: The share of the steps in which the learning rate rises
steps_per_epoch: With epochs, another way to give total_steps
three_phase: Fall back to the first learning rate before falling further
total_steps: The length of the cycle)"},
    {"ReduceLROnPlateau", R"(
cooldown: Steps to wait after a reduction
eps: A smaller change of the learning rate is not made
factor: What the learning rate is multiplied by
min_lr: The lowest learning rate
mode: Which direction is better
patience: Steps without improvement that are let pass
threshold: A smaller change is no improvement
threshold_mode: Whether the threshold is relative or absolute)"},
    {"StepLR", "step_size: Steps between two changes. Required"},
};

}  // namespace

void add_notes(Option& options, std::string_view subject) {
  for (const Note& note : notes) {
    if (std::ranges::count(split(note.subjects, ' '), subject) == 0) continue;
    for (const std::string_view line : split(note.lines, '\n')) {
      if (const std::size_t equals = line.find(" = "); equals < line.find(':')) {
        options.lacking.emplace_back(line.substr(0, equals), parse_yaml(line.substr(equals + 3), subject).value);
      } else {
        explain(options, line, subject);
      }
    }
  }
}

}  // namespace fulgur::detail
