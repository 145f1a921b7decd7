#pragma once

#include <type_traits>

#include <fulgur/base/attachment.h>
#include <fulgur/base/value.h>
#include <fulgur/config/to_value.h>
#include <fulgur/core/context.h>

namespace fulgur {
class ModuleBase;
}

namespace fulgur::detail {

struct ModuleAccess;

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

 private:
  friend ModuleBase;
  friend ModuleAccess;

  bool in_run() const { return context_.pointer != nullptr; }

  /// A copy takes part in no run.
  Attachment<Context*> context_;
  Value hparams_ = Value::Dict();
};

}  // namespace fulgur::detail
