#pragma once

// Python's pickle format, protocols 0 to 5, read as data. A pickle is a program that calls functions; here each call is
// only written down.

#include <cstdint>
#include <string>
#include <vector>

#include "base/input.h"

namespace fulgur::detail {

struct PickleNode {
  using Id = std::uint32_t;

  enum class Kind : std::uint8_t {
    None,
    Bool,     ///< `integer`
    Integer,  ///< `integer`
    Float,    ///< `real`
    Text,     ///< `bytes`, in UTF-8
    Bytes,    ///< `bytes`
    List,     ///< `items`; also sets
    Tuple,    ///< `items`
    Dict,     ///< `items`: key, value, key, value, ...
    Global,   ///< `bytes`: "module.name"
    Object,   ///< `items`: the callable, its arguments, and the List, Dict and state that were put into the result
    Foreign,  ///< `items`: the persistent id of something stored outside the pickle
  };

  /// The places in an `Object`'s items.
  enum Part { Callable, Arguments, Elements, Entries, Attributes };

  Kind kind = Kind::None;
  std::int64_t integer = 0;
  double real = 0;
  std::string bytes{};
  std::vector<Id> items{};
};

/// A graph, in which a node may have several parents or be its own ancestor.
struct Pickle {
  static constexpr std::uint64_t max_bytes = 256U << 20U;
  /// Describing a tensor takes about 25 values, so each one that is stored beside the pickle allows for more.
  static constexpr std::size_t max_values_for(std::size_t storages) { return 2'000'000 + 40 * storages; }

  const PickleNode& operator[](PickleNode::Id id) const { return nodes[id]; }

  std::vector<PickleNode> nodes;
  PickleNode::Id root = 0;
  std::size_t max_values = 0;
};

/// Reads one pickle, and leaves `input` just after it.
Pickle read_pickle(Input& input, std::size_t storages = 0);

}  // namespace fulgur::detail
