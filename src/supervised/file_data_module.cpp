#include <fulgur/supervised/file_data_module.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/messages.h"
#include "supervised/meaning.h"
#include "supervised/network.h"
#include "supervised/placing.h"
#include "supervised/sample_files.h"
#include "supervised/sample_loaders.h"
#include "supervised/sample_reader.h"
#include "supervised/targets.h"

namespace fulgur {
namespace {

using detail::Indices;
using detail::ModelNeeds;
using detail::SampleFormat;

ModelNeeds needs_in(Context* run) {
  auto* const module = run != nullptr ? dynamic_cast<SupervisedModule*>(&run->module()) : nullptr;
  if (module == nullptr) return {};
  const detail::Network& network = detail::Network::of(*module);
  ModelNeeds needs = network.needs(run->device());
  if (network.mlp() == nullptr) needs.inputs = module->model().input_names();
  return needs;
}

std::vector<std::string> plain_names(std::vector<std::string> names) {
  std::ranges::transform(names, names.begin(), detail::plain_name);
  return names;
}

}  // namespace

struct FileDataModule::Parts {
  explicit Parts(const Options& given) : reader(given) {}

  const Options& options() const { return reader.options(); }

  /// Reads the training data once for all stages that have a part of it.
  void read_training(const ModelNeeds& needs, bool trains) {
    const auto divide = [&](const SupervisedBatch& samples, std::int64_t count) {
      unserved = splitter.divide(options(), count, samples.target, detail::has_strata(samples, needs), trains);
      return unserved.at(Stage::Fit);
    };
    const std::filesystem::path& path = options().train;
    const SampleFormat format = detail::format_of_samples(path);
    try {
      if (format == SampleFormat::Table) {
        training = reader.read_table(path, Stage::Fit, needs, divide);
      } else if (format == SampleFormat::Arrays) {
        training = reader.read_arrays(path, Stage::Fit, needs);
        divide(training, detail::samples_in(training));
      } else {
        images = reader.read_images(path, Stage::Fit);
        divide({.target = images->labels(), .target_is_class = true}, images->size());
      }
    } catch (...) {
      unserved.clear();
      throw;
    }
  }

  /// A stage that asks again gets what the file has by then.
  DataLoader<SupervisedBatch> part_of_training(Stage stage, Context* run) {
    const ModelNeeds needs = needs_in(run);
    if (!unserved.contains(stage)) read_training(needs, run == nullptr || run->stage() == Stage::Fit);
    Indices chosen = std::move(unserved.extract(stage).mapped());
    if (images) {
      return detail::loader_of(stage == Stage::Fit ? *images : reader.read_images(options().train, stage),
                               std::move(chosen), options(), stage);
    }
    return detail::loader_of(unserved.empty() ? std::exchange(training, {}) : training, std::move(chosen), options(),
                             stage, needs);
  }

  DataLoader<SupervisedBatch> own_file(const std::filesystem::path& path, Stage stage, Context* run) {
    const ModelNeeds needs = needs_in(run);
    const SampleFormat format = detail::format_of_samples(path);
    if (!options().train.empty() && reader.has_to_learn(path, stage, needs) &&
        detail::format_of_samples(options().train) == format)
      read_training(needs, run == nullptr || run->stage() == Stage::Fit);
    if (format == SampleFormat::Images) return detail::loader_of(reader.read_images(path, stage), {}, options(), stage);
    const auto all = [](const SupervisedBatch&, std::int64_t count) { return detail::first_indices(count); };
    return detail::loader_of(format == SampleFormat::Table ? reader.read_table(path, stage, needs, all)
                                                           : reader.read_arrays(path, stage, needs),
                             {}, options(), stage, needs);
  }

  /// For validation or test. If the options name no data, it is the share that was held out from these weights.
  DataLoader<SupervisedBatch> held_out(Stage stage, Context* run) {
    const bool tests = stage == Stage::Test;
    const PathOrShare& data = tests ? options().test : options().val;
    if (!data.empty() && !data.share()) return own_file(data, stage, run);
    detail::require(!data.empty() || (splitter.split() && splitter.split()->share_for(stage) > 0),
                    "FileDataModule: there is no {} data. Name it in data.{}.", tests ? "test" : "validation",
                    tests ? "test" : "val");
    detail::require(!options().train.empty(),
                    "FileDataModule: the {} data is a share of the training data. Name that in data.train.",
                    tests ? "test" : "validation");
    return part_of_training(stage, run);
  }

  detail::SampleReader reader;
  detail::Splitter splitter;
  /// The training data, and the samples of the stages that have yet to ask for theirs.
  SupervisedBatch training;
  std::optional<ImageFolder> images;
  std::map<Stage, Indices> unserved;
  bool has_met_export = false;
};

// NOLINTNEXTLINE(performance-unnecessary-value-param): options are passed by value throughout
FileDataModule::FileDataModule(Options options) : parts_(std::make_unique<Parts>(options)) {
  detail::require_at_least("FileDataModule", "batch_size", options.batch_size, 1);
  detail::require_at_least("FileDataModule", "trim_multiple", options.trim_multiple, 1);
  detail::check_shares(options);
  depends_on("data.train", options.train);
  // A share counts as a file of that name.
  const std::optional<double> share = options.val.share();
  depends_on("data.val", share ? detail::text("{}", *share) : options.val.string());
  if (!options.target.empty()) depends_on_setting("the target", detail::join(plain_names(options.target)));
  // Another order is for `load_state_dict` to judge.
  std::vector<std::string> inputs = plain_names(options.inputs);
  std::ranges::sort(inputs);
  if (!inputs.empty()) depends_on_setting("the choice of inputs", detail::join(inputs));
}

FileDataModule::FileDataModule(const FileDataModule& other)
    : DataModule(other), parts_(std::make_unique<Parts>(*other.parts_)) {}

FileDataModule& FileDataModule::operator=(const FileDataModule& other) {
  if (this == &other) return *this;
  DataModule::operator=(other);
  *parts_ = *other.parts_;
  return *this;
}

FileDataModule::~FileDataModule() = default;

const FileDataModule::Options& FileDataModule::options() const { return parts_->options(); }

Context* FileDataModule::run() const try { return &context(); } catch (const Error&) {
  return nullptr;
}

void FileDataModule::setup(Stage /*stage*/) {
  const auto* module = run() != nullptr ? dynamic_cast<SupervisedModule*>(&context().module()) : nullptr;
  const State* exported = module != nullptr ? module->model().metadata().find("data") : nullptr;
  // A checkpoint or an earlier call knows more.
  if (exported == nullptr || exported->is_null() || std::exchange(parts_->has_met_export, true) ||
      !context().ckpt_path().empty())
    return;
  try {
    load_state_dict(*exported);
  } catch (const Error& error) {
    detail::fail("Can't use {:?} on this data: {}", module->model().path().string(), error.what());
  }
}

DataLoader<SupervisedBatch> FileDataModule::train_dataloader() {
  detail::require(!parts_->options().train.empty(),
                  "FileDataModule: there is no training data. Name it in data.train.");
  return parts_->part_of_training(Stage::Fit, run());
}

DataLoaders<SupervisedBatch> FileDataModule::val_dataloader() {
  if (parts_->options().val.empty() && context().stage() == Stage::Fit) return {};
  return parts_->held_out(Stage::Validate, run());
}

DataLoaders<SupervisedBatch> FileDataModule::test_dataloader() { return parts_->held_out(Stage::Test, run()); }

DataLoaders<SupervisedBatch> FileDataModule::predict_dataloader() {
  detail::require(!parts_->options().predict.empty(),
                  "FileDataModule: there is no data to predict on. Name it in data.predict.");
  return parts_->own_file(parts_->options().predict, Stage::Predict, run());
}

FileDataModule::OutputNames FileDataModule::output_names() const {
  return {.classes = parts_->reader.classes(),
          .has_integer_target = parts_->reader.has_integer_target(),
          .id = parts_->options().id,
          .targets = parts_->options().target};
}

State FileDataModule::state_dict() const {
  State state = parts_->reader.state_dict();
  state["split"] = State::of(parts_->splitter.split());
  return state;
}

void FileDataModule::load_state_dict(const State& state) {
  const Stage stage = context().stage();
  const bool is_warm_start = stage == Stage::Fit && context().ckpt_path().empty();
  const State* const saved = state.find("split");
  // Weights that tell of no split may have been trained on every sample.
  parts_->splitter = {saved != nullptr && !saved->is_null() ? saved->as<detail::DataSplit>() : detail::DataSplit(),
                      is_warm_start};
  parts_->unserved.clear();
  parts_->reader.load_state_dict(state, stage, is_warm_start,
                                 /*is_exported=*/parts_->has_met_export && context().ckpt_path().empty());
}

}  // namespace fulgur
