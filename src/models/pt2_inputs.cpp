#include "models/pt2_inputs.h"

#include <algorithm>
#include <limits>

#include "base/messages.h"
#include "state/dtypes.h"

namespace fulgur::detail {
namespace {

bool may_wrap(at::ScalarType from, at::ScalarType to) {
  return from != to && from != at::kBool && to != at::kLong && at::isIntegralType(to, /*includeBool=*/false);
}

}  // namespace

Pt2Inputs::Pt2Inputs(const Pt2Json& program, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const Pt2Json meta = program["graph_module"]["graph"]["tensor_values"][name];
    Expected& input = expected_.emplace_back(Expected{name, meta["dtype"].dtype(), {}});
    for (const Pt2Json& size : meta["sizes"].items()) input.sizes.push_back(read_size(size));
  }
  for (const auto& [symbol, range] : program["range_constraints"].entries()) {
    // The export assumes that a size is at least 2, and PyTorch lets 0 and 1 through all the same.
    const std::int64_t min = range.has("min_val") ? range["min_val"].integer() : 0;
    ranges_[symbol] = {min > 2 ? min : 0,
                       range.has("max_val") ? range["max_val"].integer() : std::numeric_limits<std::int64_t>::max()};
  }
  if (program.has("guards_code")) read_guards(program["guards_code"]);
}

Pt2Inputs::Size Pt2Inputs::read_size(const Pt2Json& size) {
  if (size.has("as_int")) return {.offset = size["as_int"].integer()};
  const std::string& source = size["as_expr"]["expr_str"].string();
  const std::optional<SizeExpression> formula = SizeExpression::parse(source);
  if (formula && formula->variables.size() == 1) {
    const std::string& symbol = *formula->variables.begin();
    const auto at = [&](std::int64_t value) { return formula->evaluate({{symbol, value}}).toInt(); };
    if (at(1) > at(0) && at(2) - at(1) == at(1) - at(0)) return {symbol, at(1) - at(0), at(0)};
  }
  // The guards say how such a size depends on the others.
  return {source, 1, 0};
}

void Pt2Inputs::read_guards(const Pt2Json& guards) {
  std::set<std::string> sizes;
  for (const Expected& input : expected_) {
    for (std::int64_t i = 0; i < std::ssize(input.sizes); ++i) sizes.insert(size_variable(input.name, i));
  }
  for (const Pt2Json& guard : guards.items()) {
    const std::string& source = guard.string();
    // The others are about strides, which ops take care of, or about arguments that the file has fixed.
    if (source.find(".size()") == std::string::npos || source.find(".stride()") != std::string::npos) continue;
    std::optional<SizeExpression> formula = SizeExpression::parse(source);
    if (formula && std::ranges::includes(sizes, formula->variables)) {
      guards_.emplace_back(source, *std::move(formula));
    } else {
      unchecked_.push_back(source);
    }
  }
}

std::string Pt2Inputs::objection(const Size& expected, std::int64_t size, SizeExpression::Variables& known) const {
  const auto& [symbol, factor, offset] = expected;
  if (symbol.empty()) return size == offset ? "" : text("fixed at {}", offset);
  const auto size_at = [&](std::int64_t value) { return expected.factor * value + expected.offset; };
  const std::int64_t value = known.emplace(symbol, (size - offset) / factor).first->second;
  if ((size - offset) % factor != 0)
    return offset == 0 ? text("a multiple of {}", factor) : text("{} n + {}", factor, offset);
  if (size != size_at(value)) return text("tied to another one, which makes it {}", size_at(value));
  const auto range = ranges_.find(symbol);
  if (range == ranges_.end()) return "";
  if (value < range->second.min) return text("at least {}", size_at(range->second.min));
  return value > range->second.max ? text("at most {}", size_at(range->second.max)) : "";
}

void Pt2Inputs::check_shapes(const std::vector<at::Tensor>& given) const {
  SizeExpression::Variables known;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const Expected& input = expected_[i];
    if (!given[i].defined()) continue;
    require(given[i].dim() == std::ssize(input.sizes),
            "LoadedModel: the input {:?} has the shape {}, and had {} dimensions at the export. Reshape it.",
            input.name, given[i].sizes(), input.sizes.size());
    for (std::int64_t dim = 0; dim < given[i].dim(); ++dim) {
      const std::string reason = objection(input.sizes[dim], given[i].size(dim), known);
      const bool may_be_image_side = given[i].dim() == 4 && dim >= 2 && given[i].size(1) == 3;
      require(
          reason.empty(),
          "LoadedModel: the input {0:?} has the shape {1}, but in the file its dimension {2} is {3}.{4} If it should "
          "vary, export with dynamic_shapes={{{0:?}: {{{2}: torch.export.Dim.DYNAMIC}}}}, and an example in which "
          "it is 2 or more.",
          input.name, given[i].sizes(), dim, reason, may_be_image_side ? " Resize the images to fit." : "");
      known[size_variable(input.name, dim)] = given[i].size(dim);
    }
  }
  for (const auto& [source, guard] : guards_) {
    const bool has_sizes =
        std::ranges::all_of(guard.variables, [&](const std::string& one) { return known.contains(one); });
    if (!has_sizes || guard.evaluate(known).toScalar().toBool()) continue;
    std::vector<std::string> sizes;
    sizes.reserve(guard.variables.size());
    for (const std::string& variable : guard.variables) sizes.push_back(text("{} is {}", variable, known.at(variable)));
    fail(
        "LoadedModel: the file holds only for inputs with {}, and here the size {}. Change the inputs, or export with "
        "an example that is like them.",
        source, join(sizes, " and "));
  }
}

std::vector<at::Tensor> Pt2Inputs::accept(const std::vector<at::Tensor>& given, const ModelPlacement& placement) {
  std::vector<at::Tensor> converted;
  std::vector<at::DimVector> shapes;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const Expected& input = expected_[i];
    if (input.is_optional && !given[i].defined()) {
      converted.emplace_back();
      shapes.push_back({-1});
      continue;
    }
    require(given[i].defined(), "LoadedModel: the input {:?} is missing. Pass all that the export had.", input.name);
    const at::ScalarType narrow = placement.dtype(input.dtype);
    const at::ScalarType dtype = given[i].scalar_type() == narrow ? narrow : placement.wide_dtype(input.dtype);
    require(at::canCast(given[i].scalar_type(), dtype) || (dtype == at::kBool && !given[i].is_floating_point()),
            "LoadedModel: the input {:?} is {}, and was {} at the export. Convert it, or check the inputs' order.",
            input.name, python_name(given[i].scalar_type()), python_name(input.dtype));
    converted.push_back(given[i].to(dtype));
    require(!may_wrap(given[i].scalar_type(), dtype) || converted.back().to(at::kLong).equal(given[i].to(at::kLong)),
            "LoadedModel: the input {:?} has values that don't fit into {}, which it was at the export. Export the "
            "model with an example of {}.",
            input.name, python_name(dtype), python_name(given[i].scalar_type()));
    shapes.emplace_back(given[i].sizes());
  }
  if (const std::scoped_lock lock(passed_mutex_); shapes != passed_) {
    check_shapes(given);
    passed_ = std::move(shapes);
  }
  return converted;
}

}  // namespace fulgur::detail
