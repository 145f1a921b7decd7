// What the nodes of an exported program mean, for running them and for writing them anew.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>

#include "libtorch/models/modes.h"
#include "models/pt2_schema.h"

namespace fulgur::detail {

inline constexpr std::string_view op_prefix = "torch.ops.";

/// The op that "torch.ops.aten.add.Tensor" names.
std::optional<c10::OperatorHandle> find_op(const std::string& target);

/// Such ops say what the export saw, which needn't hold on another device or in another precision.
bool is_note_of_export(const std::string& target);

bool writes_to_argument(const c10::Argument& formal);

std::optional<Pt2Json> argument_of(const Pt2Json& node, std::string_view name);

/// Whether the argument `given` of `node` may have stood for a layer's `self.training`.
bool is_switch(const Pt2Json& node, ModeArgument kind, const Pt2Json& given);

/// `mse_loss` and its like broadcast the scores with the labels, and an export then has the model return the result,
/// which seems to need the labels. For such a node, these are the results that are just an argument, each with that.
std::vector<std::pair<std::string, std::string>> idle_broadcasts(
    const Pt2Json& node, const std::function<Value(const std::string&)>& sizes_of);

/// The layers that a node was called in, outermost first: their names, and those of their classes with the package.
std::vector<std::pair<std::string, std::string>> layers_of_node(const Pt2Json& node);

/// Under this key, the metadata of a program lists the inputs that may be float64 whatever their type says.
inline constexpr const char* takes_doubles_key = "takes_doubles";
std::vector<std::string> inputs_taking_doubles(const Pt2Json& graph_module);

}  // namespace fulgur::detail
