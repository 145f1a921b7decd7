#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include <fulgur/state/state.h>

#include "formats/pickle.h"

namespace fulgur::detail {

inline constexpr int max_state_depth = 100;

/// The memory behind some tensors, which torch.save keeps outside the pickle.
struct StorageId {
  std::string key;
  /// Bytes for an untyped storage.
  at::ScalarType dtype;
  std::uint64_t bytes;
  /// Very old files have storages that are parts of others.
  std::int64_t first_element = 0;
};

/// What a `Foreign` node refers to, or nothing if it is no storage that tensors can be made of.
std::optional<StorageId> storage_id(const Pickle& pickle, const PickleNode& node);

/// Gives a storage's bytes as a flat tensor.
using StorageLookup = std::function<at::Tensor(const StorageId&)>;

/// Turns a pickle into a tree. It carries out the few calls that make tensors and containers, and keeps all others as
/// `Opaque`. Without `lookup`, tensors come out as null.
State unpickle(const Pickle& pickle, const StorageLookup& lookup);

}  // namespace fulgur::detail
