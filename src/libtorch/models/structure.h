#pragma once

#include <cstdint>

#include <ATen/core/function_schema.h>

namespace fulgur::detail {

/// A checksum of a model's ops and their constant arguments. It stays the same if the model is exported anew: with
/// other weights, in another mode, on another device, or for another batch size.
class Structure {
 public:
  /// Returns whether the op counts, and so whether to add its constants.
  bool add_op(const c10::FunctionSchema& op);
  void add_constant(const c10::FunctionSchema& op, const c10::Argument& formal, const c10::IValue& value);

  std::uint32_t checksum() const { return checksum_; }

 private:
  std::uint32_t checksum_ = 0;
};

}  // namespace fulgur::detail
