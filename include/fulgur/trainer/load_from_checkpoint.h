#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include <fulgur/config/from_value.h>
#include <fulgur/state/state_dict.h>
#include <fulgur/trainer/model_and_data.h>

namespace fulgur {

namespace detail {

/// Reads the checkpoint, has `make` construct a module from its hyperparameters, and loads the weights into that.
void load_module(const std::filesystem::path& path, const std::function<ModuleBase&(const Value&)>& make,
                 const LoadOptions& options);

template <class Model>
auto options_of() {
  if constexpr (requires { typename Model::Options; }) {
    return std::type_identity<typename Model::Options>();
  } else {
    return std::type_identity<void>();
  }
}

template <class Model>
using OptionsOf = typename decltype(options_of<Model>())::type;

template <class Model, class Hyperparameters>
std::shared_ptr<Model> load_changed(const std::filesystem::path& path, [[maybe_unused]] const auto& change,
                                    const LoadOptions& options) {
  std::shared_ptr<Model> model;
  const auto make = [&]([[maybe_unused]] const Value& saved) -> ModuleBase& {
    if constexpr (std::is_void_v<Hyperparameters>) {
      static_assert(std::is_default_constructible_v<Model>,
                    "Name the struct that the constructor takes: load_from_checkpoint<Model, Hyperparameters>(path).");
      model = std::make_shared<Model>();
    } else {
      auto hyperparameters = read_new<Hyperparameters>(saved, "hyper_parameters");
      change(hyperparameters);
      model = std::make_shared<Model>(std::move(hyperparameters));
    }
    return *model;
  };
  load_module(path, make, options);
  return model;
}

}  // namespace detail

/// Constructs a `Model` from the hyperparameters in a checkpoint of Fulgur or Lightning, and loads its weights.
///
/// `Hyperparameters` is the struct that the constructor takes: by default `Model::Options`, or none if the model has no
/// such type. Fields that the checkpoint lacks keep their defaults.
template <detail::AnyModule Model, class Hyperparameters = detail::OptionsOf<Model>>
std::shared_ptr<Model> load_from_checkpoint(const std::filesystem::path& path, const LoadOptions& options = {}) {
  return detail::load_changed<Model, Hyperparameters>(path, [](auto&) {}, options);
}

/// The same, with hyperparameters that `change` has seen first: `[](Model::Options& saved) { saved.lr = 1e-4; }`.
template <detail::AnyModule Model, class Hyperparameters = detail::OptionsOf<Model>,
          std::invocable<Hyperparameters&> Change>
std::shared_ptr<Model> load_from_checkpoint(const std::filesystem::path& path, const Change& change,
                                            const LoadOptions& options = {}) {
  return detail::load_changed<Model, Hyperparameters>(path, change, options);
}

}  // namespace fulgur
