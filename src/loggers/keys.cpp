#include "loggers/keys.h"

#include <algorithm>
#include <iterator>
#include <map>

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

Value as_hyperparameters(const Value& config) {
  Value::Dict plain;
  if (const auto* entries = config.get_if<Value::Dict>()) {
    for (const auto& [key, value] : *entries) {
      const Value part = as_hyperparameters(value);
      const auto* arguments = key == "init_args" ? part.get_if<Value::Dict>() : nullptr;
      std::ranges::copy(arguments ? *arguments : Value::Dict{{key, part}}, std::back_inserter(plain));
    }
    return plain;
  }
  const auto* items = config.get_if<Value::List>();
  const auto is_class = [](const Value& item) { return item.find("class_path") != nullptr; };
  if (items == nullptr || items->empty() || !std::ranges::all_of(*items, is_class)) return config;
  std::map<std::string, int> counts;
  for (const Value& item : *items) {
    const std::string name = hyperparameter_text(*item.find("class_path"));
    const int number = ++counts[name];
    const Value* arguments = item.find("init_args");
    plain.emplace_back(number == 1 ? name : text("{}_{}", name, number),
                       arguments ? as_hyperparameters(*arguments) : Value::Dict());
  }
  return plain;
}

std::string hyperparameter_text(const Value& value) {
  if (const auto* string = value.get_if<std::string>()) return as_utf8(*string);
  if (const auto* number = value.get_if<double>()) return decimal(*number);
  return to_json(value);
}

}  // namespace fulgur::detail
