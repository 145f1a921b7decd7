#include "loggers/keys.h"

#include "base/messages.h"
#include "config/json.h"

namespace fulgur::detail {

std::string prefixed(std::string_view prefix, std::string_view key) {
  return prefix.empty() ? std::string(key) : text("{}-{}", prefix, key);
}

const Value::Dict& named_hyperparameters(const Value& hparams) {
  const auto* entries = hparams.get_if<Value::Dict>();
  require(entries != nullptr, "log_hyperparams: hyperparameters need names. Pass a Value::Dict.");
  return *entries;
}

Value::Dict flattened(const Value::Dict& hparams) {
  Value::Dict flat;
  for (const auto& [key, value] : hparams) {
    const auto* nested = value.get_if<Value::Dict>();
    if (!nested || nested->empty()) {
      flat.emplace_back(key, value);
      continue;
    }
    for (auto& [inner, item] : flattened(*nested)) flat.emplace_back(text("{}/{}", key, inner), std::move(item));
  }
  return flat;
}

std::string hyperparameter_text(const Value& value) {
  if (const auto* string = value.get_if<std::string>()) return as_utf8(*string);
  if (const auto* number = value.get_if<double>()) return decimal(*number);
  return to_json(value);
}

}  // namespace fulgur::detail
