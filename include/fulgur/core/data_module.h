#pragma once

#include <exception>
#include <string_view>

#include <fulgur/core/participant.h>
#include <fulgur/data/loader.h>

namespace fulgur {

namespace detail {
[[noreturn]] void fail_for_missing_loader(std::string_view method);
}

/// The part of `DataModule` that doesn't depend on the batch type. Derive from `DataModule`, not from this.
class DataModuleBase : public detail::Participant, public Stateful {
 public:
  /// Downloads or writes files, before `setup`. Keep no state here: only one process of a machine need run it.
  virtual void prepare_data() {}

  /// Reads and splits the data, at the start of each call of the Trainer.
  virtual void setup(Stage /*stage*/) {}

  /// One of these two ends each call of the Trainer.
  virtual void teardown(Stage /*stage*/) {}
  virtual void on_exception(const std::exception_ptr& /*exception*/) {}

  /// Return true if its `state_dict` says what the model's inputs and outputs mean, as a vocabulary does. The state
  /// then comes along wherever the weights go: by `weights_path` too, and into the files of `fulgur convert`.
  virtual bool describes_weights() const { return false; }

 private:
  friend detail::ModuleAccess;

  /// The loaders that `stage` steps through; for `Stage::Fit`, the training loader.
  virtual detail::Sources erased_sources(Stage stage) = 0;
};

/// Keeps a data set's preparation, splits and loaders in one place. Override the loaders that you use.
template <class Batch>
class DataModule : public DataModuleBase {
 public:
  using BatchType = Batch;

  virtual DataLoader<Batch> train_dataloader() { detail::fail_for_missing_loader("train_dataloader"); }
  virtual DataLoaders<Batch> val_dataloader() { return {}; }
  virtual DataLoaders<Batch> test_dataloader() { return {}; }
  virtual DataLoaders<Batch> predict_dataloader() { return {}; }

 private:
  detail::Sources erased_sources(Stage stage) final {
    if (stage == Stage::Fit) return DataLoaders<Batch>(train_dataloader()).sources_;
    if (stage == Stage::Validate) return val_dataloader().sources_;
    return (stage == Stage::Test ? test_dataloader() : predict_dataloader()).sources_;
  }
};

}  // namespace fulgur
