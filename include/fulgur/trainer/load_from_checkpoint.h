#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include <fulgur/config/from_value.h>
#include <fulgur/state/state_dict.h>
#include <fulgur/trainer/job.h>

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

}  // namespace detail

/// Constructs a `Model` from the hyperparameters in a checkpoint of Fulgur or Lightning, and loads its weights.
///
/// `Hyperparameters` is the struct that the constructor takes: by default `Model::Options`, or none if the model has no
/// such type. Fields that the checkpoint lacks keep their defaults.
template <detail::AnyModule Model, class Hyperparameters = typename decltype(detail::options_of<Model>())::type>
std::shared_ptr<Model> load_from_checkpoint(const std::filesystem::path& path, const LoadOptions& options = {}) {
  std::shared_ptr<Model> model;
  const auto make = [&]([[maybe_unused]] const Value& saved) -> ModuleBase& {
    if constexpr (std::is_void_v<Hyperparameters>) {
      static_assert(std::is_default_constructible_v<Model>,
                    "Name the struct that the constructor takes: load_from_checkpoint<Model, Hyperparameters>(path).");
      model = std::make_shared<Model>();
    } else {
      model = std::make_shared<Model>(detail::read_new<Hyperparameters>(saved, "hyper_parameters"));
    }
    return *model;
  };
  detail::load_module(path, make, options);
  return model;
}

}  // namespace fulgur
