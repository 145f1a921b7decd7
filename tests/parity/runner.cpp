// Runs one parity scenario through Fulgur's public API.
//
// Usage: parity_runner SCENARIO.json OUTCOME.json [FOLDER_FOR_CHECKPOINTS [CHECKPOINT_TO_RESUME]]

#include <fstream>
#include <iostream>

#include <fulgur/fulgur.h>

#include "from_json.h"
#include "regressor.h"
#include "support/accelerator.h"
#include "support/scratch.h"

namespace parity {
namespace {

struct SeriesLogger : fulgur::Logger {
  void log_metrics(const fulgur::Scalars& metrics, std::int64_t step) override {
    for (const auto& [key, value] : metrics) {
      if (key != "epoch") series[key].push_back({step, value});
    }
  }

  Json series = Json::object();
};

fulgur::LambdaCallbackOptions hook_recorder(std::vector<std::string>& calls) {
  fulgur::LambdaCallbackOptions hooks;
  boost::pfr::for_each_field(hooks, [&]<class Index>(fulgur::HookFunction& hook, Index) {
    hook = [&calls](const fulgur::Context& context, const fulgur::Event&) {
      calls.push_back(c10::str(boost::pfr::get_name<Index::value, fulgur::LambdaCallbackOptions>(),
                               " epoch=", context.current_epoch(), " step=", context.global_step()));
    };
  });
  // The oracle doesn't record these, and Lightning lacks the last.
  hooks.on_load_checkpoint = hooks.on_save_checkpoint = hooks.on_optimizers_configured = nullptr;
  return hooks;
}

std::shared_ptr<fulgur::Callback> make_callback(Json spec, const std::filesystem::path& folder) {
  using namespace fulgur;
  if (spec.at("class") == "ModelCheckpoint") spec["args"]["dirpath"] = folder;
  if (spec.at("class") == "EMAWeightAveraging") {
    spec["class"] = "WeightAveraging";
    spec["args"].emplace("decay", 0.999);
  }
  if (spec.at("class") == "BackboneFinetuning") spec["args"]["backbone"] = "hidden";
  return construct<Callback, BackboneFinetuning, EarlyStopping, GradientAccumulationScheduler, LearningRateMonitor,
                   ModelCheckpoint, ModelPruning, ModelSummary, OnExceptionCheckpoint, SpikeDetection, Timer,
                   WeightAveraging>(spec);
}

std::vector<double> flattened(const std::vector<torch::Tensor>& tensors) {
  const torch::Tensor all = torch::nn::utils::parameters_to_vector(tensors).detach().to(torch::kDouble);
  return {all.data_ptr<double>(), all.data_ptr<double>() + all.numel()};
}

fulgur::TrainerOptions trainer_options(Json options) {
  if (options.value("strategy", "auto") == "ddp_find_unused_parameters_true") {
    options.update({{"find_unused_parameters", true}, {"strategy", "ddp"}});
  }
  // Autocast has other rules on a GPU than on the CPU, where the outcomes were recorded.
  options["accelerator"] = options.contains("precision") ? "cpu" : fulgur::test::test_accelerator().name();
  options.emplace("devices", 1);
  options.update({{"enable_checkpointing", false}, {"enable_model_summary", false}, {"enable_progress_bar", false}});
  return from_json<fulgur::TrainerOptions>(options);
}

std::set<std::string> file_names(const std::filesystem::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".ckpt") names.insert(entry.path().filename());
  }
  return names;
}

Json run(const Json& scenario, const std::filesystem::path& folder, const std::filesystem::path& resume) {
  torch::set_num_threads(1);
  fulgur::Trainer trainer(trainer_options(scenario.at("trainer")));
  const auto logger = trainer.add<SeriesLogger>();
  std::vector<std::string> hooks;
  trainer.add<fulgur::LambdaCallback>(hook_recorder(hooks));
  std::shared_ptr<fulgur::ModelCheckpoint> first_checkpoint;
  for (const Json& spec : scenario.value("callbacks", Json::array())) {
    const auto callback = trainer.add(make_callback(spec, folder));
    if (!first_checkpoint) first_checkpoint = std::dynamic_pointer_cast<fulgur::ModelCheckpoint>(callback);
  }

  Regressor model(scenario);
  const Json& data = scenario.at("data");
  Json outcome;
  for (const std::string call : scenario.value("run", Json::array({"fit"}))) {
    const std::string stage = call.substr(0, call.find(':'));
    const fulgur::EvaluateOptions options{.ckpt_path = call.ends_with(":best") ? "best" : "", .verbose = false};
    if (stage == "fit") {
      trainer.fit(model, loaders(data, "train").at(0), loaders(data, "val"), {.ckpt_path = resume});
      outcome["callback_metrics"] = trainer.callback_metrics();
    } else if (stage == "validate") {
      outcome[stage] = trainer.validate(model, loaders(data, "val"), options);
    } else if (stage == "test") {
      outcome[stage] = trainer.test(model, loaders(data, "test"), options);
    } else if (stage == "predict") {
      outcome[stage] = flattened(
          trainer.predict(model, loaders(data, "predict").at(0),
                          {.ckpt_path = options.ckpt_path, .gather = scenario.value("like_one_process", false)}));
    } else if (stage == "lr_find") {  // Not the oracle's, but that of tests/interop/test_callbacks.py.
      const fulgur::LrCurve curve = fulgur::Tuner(trainer).lr_find(
          model, loaders(data, "train").at(0), from_json<fulgur::LrFindOptions>(scenario.at(stage)));
      outcome[stage] = {{"lr", curve.lr}, {"loss", curve.loss}, {"suggestion", curve.suggestion().value_or(0)}};
    } else {
      throw std::runtime_error("unknown stage " + stage);
    }
  }

  if (!trainer.is_global_zero()) return nullptr;
  outcome["current_epoch"] = trainer.current_epoch();
  outcome["global_step"] = trainer.global_step();
  outcome["series"] = logger->series;
  outcome["weights"] = flattened(model.parameters());
  if (first_checkpoint) {
    outcome["best_checkpoint"] = std::filesystem::path(first_checkpoint->best_model_path()).filename();
    outcome["checkpoints"] = file_names(folder);
  }
  if (scenario.value("record_hooks", false)) outcome["hooks"] = hooks;
  return outcome;
}

}  // namespace
}  // namespace parity

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("usage: parity_runner SCENARIO.json OUTCOME.json [FOLDER [CHECKPOINT]]");
  const fulgur::test::Scratch scratch;
  const parity::Json outcome = parity::run(parity::Json::parse(std::ifstream(argv[1])),
                                           argc > 3 ? argv[3] : scratch.path(), argc > 4 ? argv[4] : "");
  if (outcome.is_null()) return 0;
  return std::ofstream(argv[2]) << outcome << '\n' << std::flush ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
