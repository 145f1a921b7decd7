#pragma once

#include <string>
#include <utility>

#include <fulgur/config/from_value.h>

#include "base/messages.h"

namespace fulgur::detail {

/// Reads a logger's entry in a checkpoint, key by key. Its errors name the key.
class SavedState {
 public:
  SavedState(const Value& state, std::string where) : state_(state), where_(std::move(where)) {}

  template <class T>
  T get(const std::string& key) const {
    return read_new<T>(at(key), where_ + '.' + key);
  }

  SavedState part(const std::string& key) const { return {at(key), where_ + '.' + key}; }

 private:
  const Value& at(const std::string& key) const {
    read_dict(state_, where_);
    const Value* entry = state_.find(key);
    require(entry != nullptr, "{}: its saved state lacks {:?}. Resume from another checkpoint.", where_, key);
    return *entry;
  }

  const Value& state_;
  std::string where_;
};

}  // namespace fulgur::detail
