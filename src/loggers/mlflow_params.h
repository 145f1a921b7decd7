#pragma once

#include <string>
#include <utility>
#include <vector>

#include <fulgur/base/value.h>

namespace fulgur::detail {

/// Hyperparameters as Lightning hands them to MLflow: with names like `optimizer/lr` for what is in a dict, and
/// `layers/0/width` for what is in a list of dicts. Values are as Python's `str` gives them: `True`, `1e-05`, `['a',
/// 2]`.
std::vector<std::pair<std::string, std::string>> mlflow_params(const Value::Dict& hparams);

}  // namespace fulgur::detail
