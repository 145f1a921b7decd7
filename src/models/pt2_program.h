#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <fulgur/state/state.h>

#include "models/pt2_archive.h"
#include "models/pt2_tree.h"

namespace fulgur::detail {

/// A program of `torch.export` with its tensors, on the CPU, in a form that can be changed and written. Its `Value`s
/// are parts of the JSON that pt2_schema.h reads.
class Pt2Program {
 public:
  /// That of a tensor in the graph. A size is a number or a formula.
  struct Type {
    at::ScalarType dtype;
    Value::List sizes;

    static Type of(const at::Tensor& tensor);
    /// The sizes that it had at the export.
    std::vector<std::int64_t> example_sizes() const;
    /// With the elements in their plain order.
    Value metadata(bool requires_grad = false) const;
  };

  /// An input or output of the graph.
  struct Port {
    /// Whether it is the model's own, rather than a weight, a constant or a change of one.
    bool is_users() const;
    /// The name of its tensor in the graph. Empty if it is something else.
    std::string tensor() const;

    Value argument;
    Value spec;
    /// What `LoadedModel::outputs` calls it in the model that it came from.
    std::string name{};
  };

  struct Stored {
    std::string name;
    at::Tensor values;
    bool is_parameter = false;
    bool requires_grad = false;
    /// Of the constants, only a buffer has a name that means the same in two files.
    bool is_buffer = false;
  };

  /// One that takes and returns nothing.
  Pt2Program();
  /// With the values of the `state_dict` `weights`. The paths of Python's sources are left behind.
  Pt2Program(Pt2Archive& archive, const State& weights);

  /// The program's JSON.
  Value document() const;

  /// The names of the tensors that the model takes, in order.
  std::vector<std::string> input_names() const;
  Type type_of(const std::string& tensor) const;
  void set_type(const std::string& tensor, const Type& type) { types_[tensor] = type.metadata(); }

  /// A size that may be any.
  Value add_batch_size();
  void add_input(const std::string& name, const Type& type);
  /// Returns its name in the graph.
  std::string add_weight(Stored weight);
  /// Appends a call of `op`, such as "add.Tensor", with its first arguments, and returns the name of its result.
  std::string call(const std::string& op, const Value::List& arguments, const Type& result);
  /// The nodes that read `tensor` and the outputs that are it take `other` instead.
  void replace_uses(const std::string& tensor, const std::string& other);
  /// Puts the calls that `prepare` makes before all others, which then read its result in place of `tensor`.
  void put_first(const std::string& tensor, const std::function<std::string()>& prepare);
  static Port output_of(const std::string& tensor, std::string name);

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Value::List nodes;
  /// The keys of `positional` are the names of `forward`'s arguments.
  Pt2Tree positional{.type = Pt2Tree::tuple};
  Pt2Tree keyword{.type = Pt2Tree::dict, .context = "[]"};
  Pt2Tree results;
  /// Python's conditions on the inputs.
  std::vector<std::string> guards;
  /// The inputs that may be float64, whatever their type says.
  std::vector<std::string> takes_doubles;
  /// Those of the `state_dict`, which the graph needn't all take, and the others.
  std::vector<Stored> weights;
  std::vector<Stored> constants;

 private:
  std::string fresh_name(const std::string& stem) const;
  Value graph() const;
  Value call_graph() const;

  /// It has all that isn't above.
  Value rest_;
  std::map<std::string, Value> types_;
};

/// Arguments of an op.
Value tensor_argument(const std::string& name);
Value argument_as(const std::string& kind, Value content);
Value fixed_size(std::int64_t size);

/// `dict` with these `entries` in place of its own.
Value with_entries(const Value& dict, Value::Dict entries);
/// `tree` with `change` applied to each dict in it, the innermost first.
Value with_each_dict(const Value& tree, const std::function<Value(Value)>& change);

}  // namespace fulgur::detail
