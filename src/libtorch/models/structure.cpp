#include "libtorch/models/structure.h"

#include <algorithm>
#include <array>

#include "base/checksum.h"
#include "base/text.h"
#include "libtorch/models/modes.h"

namespace fulgur::detail {
namespace {

/// They come and go with the batch size and the device, or describe only training.
constexpr auto ops_of_no_account =
    std::to_array<std::string_view>({"aten::to", "aten::_to_copy", "aten::contiguous", "aten::clone", "aten::detach",
                                     "aten::alias", "aten::lift_fresh_copy", "aten::detach_", "aten::slice"});
constexpr auto arguments_of_no_account =
    std::to_array<std::string_view>({"size", "shape", "sizes", "end", "repeats", "dtype", "layout", "memory_format",
                                     "pin_memory", "momentum", "dropout", "cudnn_enabled", "cudnn_enable"});

}  // namespace

bool Structure::add_op(const c10::FunctionSchema& op) {
  const auto is_tensor = [](const c10::Argument& one) {
    return one.type()->isSubtypeOf(*c10::TensorType::get()) || one.type()->isSubtypeOf(*c10::ListType::ofTensors());
  };
  if (std::ranges::none_of(op.returns(), is_tensor) || op.name().starts_with("prim::") ||
      std::ranges::count(ops_of_no_account, op.name()) > 0)
    return false;
  checksum_ = crc32_of(op.name(), checksum_);
  return op.name().find("dropout") == std::string::npos;
}

void Structure::add_constant(const c10::FunctionSchema& op, const c10::Argument& formal, const c10::IValue& value) {
  const bool is_plain = value.isScalar() || value.isString() || value.isIntList();
  if (!is_plain || mode_argument(op, formal) != ModeArgument::None ||
      std::ranges::count(arguments_of_no_account, formal.name()) > 0 || formal.default_value() == value)
    return;
  checksum_ = crc32_of(text("{}={}", formal.name(), c10::str(value)), checksum_);
}

}  // namespace fulgur::detail
