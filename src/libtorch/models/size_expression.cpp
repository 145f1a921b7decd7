#include "libtorch/models/size_expression.h"

#include <torch/csrc/jit/frontend/parser.h>
#include <torch/csrc/jit/frontend/tree_views.h>

#include "base/messages.h"
#include "libtorch/models/numbers.h"

namespace fulgur::detail {
namespace {

namespace jit = torch::jit;

using Formula = decltype(SizeExpression::evaluate);

std::string_view function_of_operator(int token) {
  static const std::map<int, std::string_view> names{{'+', "add"},
                                                     {'-', "sub"},
                                                     {'*', "mul"},
                                                     {'/', "truediv"},
                                                     {'%', "mod"},
                                                     {jit::TK_FLOOR_DIV, "floordiv"},
                                                     {jit::TK_POW, "pow"},
                                                     {jit::TK_EQ, "eq"},
                                                     {jit::TK_NE, "ne"},
                                                     {'<', "lt"},
                                                     {jit::TK_LE, "le"},
                                                     {'>', "gt"},
                                                     {jit::TK_GE, "ge"},
                                                     {jit::TK_AND, "and_"},
                                                     {jit::TK_OR, "or_"},
                                                     {jit::TK_NOT, "sym_not"},
                                                     {jit::TK_UNARY_MINUS, "neg"}};
  return names.at(token);
}

/// SymPy and Python's built-ins have other names for some.
std::string_view function_called(std::string_view name) {
  static const std::map<std::string_view, std::string_view> names{
      {"Add", "add"},     {"Integer", "pos"}, {"Mul", "mul"},    {"float", "sym_float"},
      {"int", "sym_int"}, {"max", "sym_max"}, {"min", "sym_min"}};
  return names.contains(name) ? names.at(name) : name;
}

jit::Expr only_index(const jit::Subscript& tree) {
  require(tree.subscript_exprs().size() == 1, "only a single index is known");
  return tree.subscript_exprs()[0];
}

/// Throws where it meets what it doesn't know.
class FormulaCompiler {
 public:
  Formula compile(const jit::Expr& tree) {
    if (tree.kind() == jit::TK_CONST) {
      const jit::Const constant(tree);
      auto number = constant.isIntegral() ? c10::IValue(constant.asIntegral()) : constant.asFloatingPoint();
      return [number](const auto&) { return number; };
    }
    if (tree.kind() == jit::TK_APPLY) return call(jit::Apply(tree));
    if (tree.kind() == jit::TK_SUBSCRIPT) return size(jit::Subscript(tree));
    std::vector<jit::Expr> operands;
    for (const jit::TreeRef& operand : tree.get()->trees()) operands.emplace_back(operand);
    return apply(function_of_operator(tree.kind()), operands);
  }

  std::set<std::string> variables;

 private:
  Formula variable(const std::string& name) {
    variables.insert(name);
    return [name](const SizeExpression::Variables& known) { return known.at(name); };
  }

  /// A function of two arguments takes any number, from left to right.
  Formula apply(std::string_view name, const std::vector<jit::Expr>& operands) {
    const NumberFunction* function = find_number_function(name);
    require(function != nullptr && operands.size() >= function->arguments, "{} is not known", name);
    Formula left = compile(operands.front());
    if (function->arguments == 1) return [=](const auto& known) { return function->call(left(known), {}); };
    for (const jit::Expr& operand : std::span(operands).subspan(1))
      left = [=, right = compile(operand)](const auto& known) { return function->call(left(known), right(known)); };
    return left;
  }

  Formula call(const jit::Apply& tree) {
    const jit::Expr callee = tree.callee();
    const std::string name =
        callee.kind() == '.' ? jit::Select(callee).selector().name() : jit::Var(callee).name().name();
    std::vector<jit::Expr> operands;
    for (const jit::Expr& operand : tree.inputs()) operands.push_back(operand);
    if (name == "Symbol") return variable(jit::StringLiteral(operands.at(0)).text());
    return apply(function_called(name), operands);
  }

  /// `L['x'].size()[1]`
  Formula size(const jit::Subscript& tree) {
    const jit::Select method(jit::Apply(tree.value()).callee());
    require(method.selector().name() == "size", "{} is not known", method.selector().name());
    return variable(size_variable(input_name(method.value()), jit::Const(only_index(tree)).asIntegral()));
  }

  /// The program calls `L['batch']['ids']` "batch_ids".
  static std::string input_name(const jit::Expr& tree) {
    if (tree.kind() == jit::TK_VAR) return "";
    const jit::Subscript step(tree);
    const jit::Expr key = only_index(step);
    std::string own = lowercase(key.kind() == jit::TK_CONST ? jit::Const(key).text() : jit::StringLiteral(key).text());
    const std::string parent = input_name(step.value());
    return parent.empty() || parent == "kwargs" ? own : text("{}_{}", parent, own);
  }
};

}  // namespace

std::string size_variable(const std::string& input, std::int64_t dimension) { return text("{}[{}]", input, dimension); }

std::optional<SizeExpression> SizeExpression::parse(const std::string& source) try {
  jit::Parser parser(std::make_shared<jit::Source>(source));
  FormulaCompiler compiler;
  Formula formula = compiler.compile(parser.parseExp());
  return SizeExpression{std::move(formula), std::move(compiler.variables)};
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace fulgur::detail
