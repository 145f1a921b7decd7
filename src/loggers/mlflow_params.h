#pragma once

#include <string>
#include <utility>
#include <vector>

#include <fulgur/base/value.h>

namespace fulgur::detail {

/// What Python's `str` gives, which is how MLflow's client spells a param: `True`, `None`, `1e-05`, `['a', 2]`.
std::string python_str(const Value& value);

/// Hyperparameters as Lightning hands them to MLflow: with names like `optimizer/lr` for what is in a dict, and
/// `layers/0/width` for what is in a list of dicts.
std::vector<std::pair<std::string, std::string>> mlflow_params(const Value::Dict& hparams);

/// Whether a run's param says the same as `text`. Earlier versions of Fulgur spelt params as JSON.
bool is_same_param(const std::string& stored, const std::string& text);

}  // namespace fulgur::detail
