#pragma once

// One call of the Trainer with its types erased. Nothing here is for use outside Fulgur.

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <typeinfo>
#include <utility>

#include <fulgur/core/data_module.h>
#include <fulgur/core/module.h>

namespace fulgur::detail {

template <class Model>
concept AnyModule = std::derived_from<Model, Module<typename Model::BatchType, typename Model::PredictionType>>;

/// Loaders that were passed directly, in the place of a data module.
class GivenLoaders final : public DataModuleBase {
 public:
  explicit GivenLoaders(std::map<Stage, Sources> sources) : sources_(std::move(sources)) {}

 private:
  Sources erased_sources(Stage stage) override { return sources_[stage]; }

  std::map<Stage, Sources> sources_;
};

/// The steps that `model` is known to lack. An inherited method's pointer has the type of the class that declares it,
/// which tells before any batch has run; if only a base class of the model is known, the step's default tells later.
template <AnyModule Model>
std::set<Stage> missing_steps(const Model& model) {
  using Base = Module<typename Model::BatchType, typename Model::PredictionType>;
  std::set<Stage> missing;
  if (typeid(model) != typeid(Model)) return missing;
  if (requires { requires std::same_as<decltype(&Model::training_step), decltype(&Base::training_step)>; }) {
    missing.insert(Stage::Fit);
  }
  if (requires { requires std::same_as<decltype(&Model::validation_step), decltype(&Base::validation_step)>; }) {
    missing.insert(Stage::Validate);
  }
  if (requires { requires std::same_as<decltype(&Model::test_step), decltype(&Base::test_step)>; }) {
    missing.insert(Stage::Test);
  }
  if (requires { requires std::same_as<decltype(&Model::predict_step), decltype(&Base::predict_step)>; }) {
    missing.insert(Stage::Predict);
  }
  return missing;
}

/// The first item of each list, then the second of each, and so on.
template <class Item>
std::vector<Item> interleaved(std::vector<std::vector<Item>> lists) {
  std::size_t total = 0;
  for (const std::vector<Item>& list : lists) total += list.size();
  std::vector<Item> all;
  for (std::size_t index = 0; all.size() < total; ++index) {
    for (std::vector<Item>& list : lists) {
      if (index < list.size()) all.push_back(std::move(list[index]));
    }
  }
  return all;
}

struct ModelAndData {
  template <AnyModule Model>
  ModelAndData(Model& model, DataModuleBase& loaders) : module(model), data(loaders), missing(missing_steps(model)) {}

  template <AnyModule Model, class Batch>
  ModelAndData(Model& model, DataModule<Batch>& loaders) : ModelAndData(model, static_cast<DataModuleBase&>(loaders)) {
    static_assert(std::same_as<Batch, typename Model::BatchType>, "The data module's batch type is not the module's.");
  }

  ModuleBase& module;
  DataModuleBase& data;
  std::set<Stage> missing;
};

}  // namespace fulgur::detail
