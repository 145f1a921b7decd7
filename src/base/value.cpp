#include <fulgur/base/value.h>

namespace fulgur {

Value::Value(List items) : data_(std::move(items)) {}

Value::Value(Dict entries) : data_(std::move(entries)) {}

const Value* Value::find(std::string_view key) const {
  if (const auto* entries = get_if<Dict>()) {
    for (const auto& [name, value] : *entries) {
      if (name == key) return &value;
    }
  }
  return nullptr;
}

bool Value::operator==(const Value& other) const { return data_ == other.data_; }

}  // namespace fulgur
