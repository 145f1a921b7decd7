#include "train.h"

#include <algorithm>
#include <functional>
#include <iostream>
#include <unistd.h>

#include <fulgur/callbacks/model_checkpoint.h>
#include <fulgur/callbacks/prediction_writer.h>
#include <fulgur/launch/interrupted.h>
#include <fulgur/supervised/file_data_module.h>
#include <fulgur/supervised/prediction_file.h>
#include <fulgur/supervised/supervised_module.h>

#include "base/messages.h"
#include "base/scope.h"
#include "base/terminal.h"
#include "cli/errors.h"
#include "cli/notes.h"
#include "cli/saved_run.h"
#include "config/command_line.h"
#include "default_stopping.h"
#include "ending.h"
#include "launch/processes.h"
#include "runs/checkpoint_paths.h"
#include "runs/search.h"
#include "storage/storage.h"
#include "sweep_record.h"
#include "trainer/trainer_impl.h"

namespace fulgur::tool {
namespace {

constexpr std::string_view common_options = R"(
The options that most people need:
  --model.mlp WIDTHS       Train a plain network with these hidden layers
  --model.path FILE        Or train a model that torch.export.save has written
  --model.loss NAME        Its loss, such as cross_entropy or mse_loss
  --model.metrics NAMES    What to log besides, such as accuracy or '[f1, auroc]'
  --data.train PATH        A table, arrays, or a folder of images
  --data.target NAME       The column or array to learn
  --data.id NAME           The column or array that names the samples
  --data.val PATH|SHARE    The data to validate on, or a share of the training data
  --data.test PATH|SHARE   The same for test
  --data.predict PATH      The data for predict
  --data.batch_size N      Samples in a batch
  --optimizer.lr RATE      The learning rate
  --trainer.max_epochs N   Without a limit, a fit stops when val_loss no longer falls
  --trainer.devices N      How many GPUs, or processes on the CPU
  --seed_everything N      Makes a run repeatable
  --ckpt_path RUN          The folder of the run to test or predict with. For fit, "last" goes on after a stop
  --output FILE            Where predict writes: .csv, .tsv, .npy, .npz, .pt or .safetensors
)";

template <class T>
detail::Option explained_options() {
  detail::Option options = detail::describe_options_of<T>();
  detail::add_notes(options, detail::short_type_name(typeid(T)));
  for (detail::Option& part : options.parts) {
    if (part.name == "table") detail::add_notes(part, "Table");
    if (part.name == "images") detail::add_notes(part, "ImageFolder");
  }
  return options;
}

class BestCheckpoint final : public ModelCheckpoint {
 public:
  using ModelCheckpoint::ModelCheckpoint;

 private:
  bool keeps_unranked() const override { return false; }
};

/// Beside the files of the first `ModelCheckpoint`, which stays.
void keep_the_best(detail::TrainerImpl& trainer) {
  const CheckpointKeeper::Files newest = detail::CheckpointPaths(trainer.state).keepers().front();
  trainer.additions.add_beside_defaults(
      std::make_shared<BestCheckpoint>(ModelCheckpointOptions{.dirpath = newest.dirpath,
                                                              .filename = "best-{epoch}-{step}",
                                                              .monitor = "val_loss",
                                                              .save_trained_only = newest.saved.trained_only,
                                                              .save_weights_only = newest.saved.weights_only}));
}

bool has_stage(const detail::Invocation& call, Stage stage) { return std::ranges::count(call.stages, stage) > 0; }

template <class Kind>
bool has_callback(const detail::TrainerState& trainer) {
  return std::ranges::any_of(trainer.callbacks, [](const auto& one) { return dynamic_cast<Kind*>(&*one) != nullptr; });
}

/// Stands in for a logger and writes nothing, so that "best" and "last" still find that one's runs.
class EarlierRuns final : public Logger {
 public:
  explicit EarlierRuns(std::shared_ptr<Logger> logger) : logger_(std::move(logger)) {}

  void log_metrics(const Scalars& /*metrics*/, std::int64_t /*step*/) override {}
  std::vector<std::filesystem::path> earlier_log_dirs() override { return logger_->earlier_log_dirs(); }

 private:
  std::shared_ptr<Logger> logger_;
};

/// For a Trainer with the default logger, or with none.
void make_no_run_folder(Trainer& trainer) {
  const detail::TrainerState& state = detail::TrainerImpl::of(trainer).state;
  for (const auto& callback : state.callbacks) {
    if (auto* saver = dynamic_cast<detail::ConfigSaver*>(callback.get())) saver->turn_off();
  }
  if (!state.loggers.empty()) trainer.add(std::make_shared<EarlierRuns>(state.loggers.front()));
}

/// A checkpoint brings its model along, which the module's own errors can't know.
void check_one_model(const detail::Invocation& call) {
  const bool has_mlp = !call.model.find("mlp")->is_null();
  if (has_mlp != (*call.model.find("path") != "")) return;
  const FitOptions files = call.files(call.stages.front());
  const std::string_view option = files.ckpt_path.empty() ? "weights_path" : "ckpt_path";
  const std::filesystem::path& path = files.ckpt_path.empty() ? files.weights_path : files.ckpt_path;
  if (path.empty()) return;
  detail::require(
      !has_mlp,
      "there are two models, in model.path and model.mlp, since the run of {0} {1:?} brings its own. To use "
      "that run, name no other model. To use another model, leave {0} out.",
      option, path.string());
  detail::require(detail::is_search_word(path) || detail::storage_of(path).exists(path),
                  "{} is {:?}, and there is no such folder or file. Name a run, such as fulgur_logs/version_0.", option,
                  path.string());
}

bool validates(const Value& data, const TrainerOptions& options) {
  const Value& val = *data.find("val");
  return val != "" && !val.is_null() && options.limit_val_batches.value() > 0;
}

/// One command line. It adds what a program of one's own would do in its `main`.
class Command {
 public:
  explicit Command(std::optional<std::filesystem::path> output) : output_(std::move(output)) {}

  void complete(const Value& config, TrainerOptions& options) {
    names_loggers_ = config.find("trainer")->find("logger")->get_if<bool>() == nullptr;
    stops_by_default_ = validates(*config.find("data"), options) && !has_limit(config, options);
    // A schedule may take its length from the limit, and then the Trainer's warning is in order.
    if (stops_by_default_ && config.find("lr_scheduler")->is_null()) options.max_epochs = DefaultStopping::most_epochs;
  }

  void invoke(detail::Invocation call) const {
    detail::TrainerImpl& trainer = detail::TrainerImpl::of(call.trainer);
    check_one_model(call);
    const auto model = detail::construct_model<SupervisedModule>(call.model, call.optimize);
    const auto data = detail::construct<FileDataModule>(call.data);
    detail::blaming_config([&] { store_predictions(call); });
    const auto record = has_stage(call, Stage::Fit) ? prepare_fit(call) : nullptr;
    const bool is_exported = model->model().metadata().find("data") != nullptr;
    if (const Stage first = call.stages.front(); first != Stage::Fit && !is_exported) {
      if (const FitOptions from = call.files(first); from.ckpt_path.empty() && from.weights_path.empty())
        detail::inform("This uses the weights in the model's file. For those of a training run, add --ckpt_path best.");
    }

    // The last words wait for the later subcommands, whether or not those succeed.
    std::vector<std::string> last_words;
    const detail::AtExit say([&] {
      for (const std::string& sentence : last_words) detail::inform("{}", sentence);
    });
    call.after_fit = [&, check_weights = call.after_fit] {
      last_words = account_of_fit(trainer.state);
      if (record) record->finish();
      check_weights();
      detail::require(!has_nonfinite_val_loss(trainer.state),
                      "val_loss is NaN or infinite, so this fit has failed. Look for huge numbers in the validation "
                      "data, or lower the learning rate.");
    };
    try {
      detail::run_stages(call, *model, *data);
    } catch (const Interrupted& signal) {
      last_words = results_of_fit(trainer.state);
      if (!record) throw;
      // It is for the sweep to say how to go on.
      throw Interrupted(detail::text("the run has stopped at step {}.", call.trainer.global_step()), signal.signal(),
                        signal.ckpt_path());
    }
    if (last_words.empty() && call.stages != std::vector{Stage::Predict}) last_words = whereabouts(trainer.state);
  }

 private:
  /// Predictions that nothing stores would be lost, since there is no program to receive them.
  void store_predictions(const detail::Invocation& call) const {
    const bool predicts = has_stage(call, Stage::Predict);
    if (!output_) {
      if (predicts && !has_callback<PredictionWriter>(detail::TrainerImpl::of(call.trainer).state))
        call.trainer.add<PredictionWriter>({});
      return;
    }
    detail::require(!output_->empty(), "--output has no value. Write --output predictions.csv.");
    detail::require(predicts, "--output is for the predictions of predict. Add that subcommand, or leave it out.");
    std::error_code missing;
    detail::require(!std::filesystem::equivalent(*output_, call.files(call.stages.front()).weights_path, missing),
                    "--output is the file of --weights_path. Choose another name.");
    const bool needs_folder = call.stages.size() > 1 || names_loggers_ ||
                              has_callback<PredictionWriter>(detail::TrainerImpl::of(call.trainer).state);
    if (!needs_folder) make_no_run_folder(call.trainer);
    call.trainer.add(std::make_shared<PredictionFile>(*output_));
  }

  /// Returns the recorder, if this is a run of a sweep.
  std::shared_ptr<SweepRecorder> prepare_fit(const detail::Invocation& call) const {
    detail::TrainerImpl& trainer = detail::TrainerImpl::of(call.trainer);
    const TrainerOptions& options = call.trainer.options();
    const auto ranks = [](const auto& keeper) { return !keeper.second->files().monitor.empty(); };
    if (validates(call.data, options) && options.enable_checkpointing &&
        std::ranges::none_of(trainer.state.keepers(), ranks))
      keep_the_best(trainer);
    call.trainer.add(std::make_shared<DefaultStopping>(stops_by_default_));
    std::shared_ptr<SweepRecorder> recorder = SweepRecorder::if_in_sweep(trainer.state);
    if (recorder) call.trainer.add(recorder);
    return recorder;
  }

  std::optional<std::filesystem::path> output_;
  bool names_loggers_ = false;
  bool stops_by_default_ = false;
};

}  // namespace

bool is_training_command(std::string_view word) {
  return word == "fit" || word == "validate" || word == "test" || word == "predict";
}

detail::Program training_program() {
  return {.data = explained_options<FileDataModule>,
          .data_type = &typeid(FileDataModule),
          .is_ready_made = true,
          .model = explained_options<SupervisedModule>,
          .model_type = &typeid(SupervisedModule)};
}

CliOptions training_options() { return {.defaults = "optimizer: AdamW"}; }

int train(int argc, const char* const* argv) {
  std::vector<std::string> words(argv, argv + argc);
  const auto help = std::ranges::find_if(words, [](const auto& word) { return word == "--help" || word == "-h"; });
  if (help != words.end()) {
    // On a terminal, the whole list would push the start out of sight.
    const bool shows_all = !detail::terminal_width(STDOUT_FILENO) || (help + 1 != words.end() && help[1] == "all");
    std::cout << first_example << common_options << (shows_all ? "\n" : "\n--help all lists every option.\n");
    if (!shows_all) return std::cout.flush() ? 0 : 1;
  }
  Command command(detail::take_flag(words, "--output"));
  detail::Program program = training_program();
  program.complete = std::bind_front(&Command::complete, &command);
  program.invoke = std::bind_front(&Command::invoke, &command);
  const std::vector<char*> rest = detail::null_terminated(words);
  return detail::run_cli(static_cast<int>(words.size()), rest.data(), program, training_options());
}

}  // namespace fulgur::tool
