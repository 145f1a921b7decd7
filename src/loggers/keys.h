#pragma once

// The names under which loggers store metrics and hyperparameters.

#include <string>
#include <string_view>

#include <fulgur/base/value.h>

namespace fulgur::detail {

/// `key` behind a logger's `prefix` option.
std::string prefixed(std::string_view prefix, std::string_view key);

/// Throws unless `hparams` is a `Dict`.
const Value::Dict& named_hyperparameters(const Value& hparams);

/// `hparams` without nested dicts: their entries get keys like `optimizer/lr`.
Value::Dict flattened(const Value::Dict& hparams);

/// A part of a config, with names that flatten well. A class has its arguments beside its `class_path`, as in
/// `optimizer/lr`, and a list of classes has those of each under its name.
Value as_hyperparameters(const Value& config);

/// A value on one line: text as it is, and anything else much as in JSON.
std::string hyperparameter_text(const Value& value);

}  // namespace fulgur::detail
