#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulgur/cli/cli_class.h>
#include <fulgur/trainer/trainer.h>

namespace fulgur {

struct CliOptions {
  /// Your own callbacks, loggers, optimizers and schedulers: `{fulgur::cli_class<MyCallback>()}`.
  std::vector<CliClass> classes{};
  /// A config in YAML, which files and flags override.
  std::string defaults{};
  /// What `--help` says about the program.
  std::string description{};
};

namespace detail {

using Optimize = std::function<Optimization(torch::nn::Module& module)>;

/// The subcommands, once all but the model and the data is ready.
struct Invocation {
  /// Throws if the fit has failed, though it has come to its end.
  std::function<void()> after_fit;
  const Value& data;
  /// The files that a subcommand starts from, which may depend on those before it.
  std::function<FitOptions(Stage)> files;
  const Value& model;
  /// Empty unless the config names an optimizer.
  Optimize optimize;
  std::vector<Stage> stages;
  Trainer& trainer;
};

struct Program {
  /// May fill in what the config leaves open. The saved config doesn't show that.
  std::function<void(const Value& config, TrainerOptions&)> complete{};
  Option (*data)();
  const std::type_info* data_type = nullptr;
  std::function<void(const Invocation&)> invoke{};
  /// Whether it is `fulgur` itself. Its user has no C++ to change, and its data's options name all files and no secret.
  bool is_ready_made = false;
  Option (*model)();
  const std::type_info* model_type = nullptr;
  bool takes_optimizer = true;
};

int run_cli(int argc, const char* const* argv, const Program& program, const CliOptions& options);

/// `Model` with the config's optimizer in the place of its own.
template <class Model>
class Reoptimized final : public Model {
 public:
  template <class... Arguments>
  explicit Reoptimized(Optimize optimize, Arguments&&... arguments)
      : Model(std::forward<Arguments>(arguments)...), optimize_(std::move(optimize)) {}

  Optimization configure_optimizers() override { return optimize_(*this); }

 private:
  Optimize optimize_;
};

/// Without `optimize`, it keeps its own optimizer.
template <class Model>
std::shared_ptr<Model> construct_model(const Value& options, [[maybe_unused]] const Optimize& optimize) {
  if constexpr (!std::is_final_v<Model>) {
    if (optimize) return construct<Reoptimized<Model>>(options, optimize);
  }
  return construct<Model>(options);
}

template <class Model, class Data>
void run_stages(const Invocation& call, Model& model, Data& data) {
  for (const Stage stage : call.stages) {
    const FitOptions from = call.files(stage);
    const EvaluateOptions evaluation{.ckpt_path = from.ckpt_path,
                                     .strict = from.strict,
                                     .weights_path = from.weights_path,
                                     .weights_rename = from.weights_rename};
    if (stage == Stage::Fit) {
      call.trainer.fit(model, data, from);
      call.after_fit();
    }
    if (stage == Stage::Validate) call.trainer.validate(model, data, evaluation);
    if (stage == Stage::Test) call.trainer.test(model, data, evaluation);
    if (stage == Stage::Predict) {
      call.trainer.predict(model, data,
                           {.ckpt_path = from.ckpt_path,
                            .gather = false,
                            .return_predictions = false,
                            .strict = from.strict,
                            .weights_path = from.weights_path,
                            .weights_rename = from.weights_rename});
    }
  }
}

template <class Model, class Data>
void invoke(const Invocation& call) {
  const std::shared_ptr<Model> model = construct_model<Model>(call.model, call.optimize);
  run_stages(call, *model, *construct<Data>(call.data));
}

}  // namespace detail

/// A whole `main`: the subcommands `fit`, `validate`, `test` and `predict`, set up by YAML files and flags.
///
/// `Model` and `Data` are constructed from their `Options`, a plain struct, or from nothing if they have no such type.
/// That struct may explain its fields to `--help`, one a line: `static constexpr auto meanings = "lr: Learning rate";`.
///
/// Returns the exit code: 0, 2 for a mistake in the config, 1 for a failure, and 128 + N after signal N.
template <detail::AnyModule Model, std::derived_from<DataModuleBase> Data>
int cli(int argc, const char* const* argv, const CliOptions& options = {}) {
  return detail::run_cli(argc, argv,
                         {.data = detail::describe_options_of<Data>,
                          .data_type = &typeid(Data),
                          .invoke = detail::invoke<Model, Data>,
                          .model = detail::describe_options_of<Model>,
                          .model_type = &typeid(Model),
                          .takes_optimizer = !std::is_final_v<Model>},
                         options);
}

}  // namespace fulgur
