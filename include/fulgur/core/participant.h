#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include <fulgur/base/attachment.h>
#include <fulgur/base/value.h>
#include <fulgur/config/to_value.h>
#include <fulgur/core/context.h>

namespace fulgur {
class LoadedModel;
class ModuleBase;
}  // namespace fulgur

namespace fulgur::detail {

struct ModuleAccess;

/// A file, a folder or a setting that a run is made from.
struct Dependency {
  std::string role;
  std::filesystem::path path;
  /// Of a model's file: what tells its ops and shapes.
  std::optional<std::uint32_t> structure{};
  /// In place of a path.
  std::optional<std::string> setting{};
};

/// What modules and data modules have in common.
class Participant {
 public:
  /// What `save_hyperparameters` recorded: a `Dict`.
  const Value& hparams() const { return hparams_; }

 protected:
  Participant() = default;
  Participant(const Participant&) = default;
  Participant& operator=(const Participant&) = default;
  ~Participant() = default;

  /// The run that this takes part in. Throws outside a call of the Trainer.
  Context& context() const;

  /// Records a plain struct, under the names of its fields, for the loggers. Call it in the constructor.
  template <class Struct>
  void save_hyperparameters(const Struct& hyperparameters) {
    static_assert(std::is_aggregate_v<Struct> && !std::ranges::range<Struct>,
                  "save_hyperparameters takes a plain struct: public fields, and no constructors or base classes.");
    hparams_ = to_value(hyperparameters);
  }

  /// Makes a file or folder of data part of the experiment: "last" then continues only a run that had the same one,
  /// with the same content. `role` is the option that names it, such as "data.path". Call it in the constructor.
  void depends_on(std::string role, const std::filesystem::path& path);
  /// The same for a model that is no submodule. Those that are count by themselves.
  void depends_on(std::string role, const LoadedModel& model);
  /// The same for a setting with which the weights mean something else, such as an activation or a target's name.
  /// "last" refuses a run that had another `value`. `role` names it in that message, as "the target" does.
  void depends_on_setting(std::string role, std::string value);

 private:
  friend ModuleBase;
  friend ModuleAccess;

  bool in_run() const { return context_.pointer != nullptr; }

  /// A copy takes part in no run.
  Attachment<Context*> context_;
  Value hparams_ = Value::Dict();
  std::vector<Dependency> dependencies_;
};

}  // namespace fulgur::detail
