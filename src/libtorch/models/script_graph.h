#pragma once

#include <memory>

#include <torch/csrc/jit/api/module.h>

#include "formats/zip.h"
#include "libtorch/models/graph.h"
#include "libtorch/models/modes.h"

namespace fulgur::detail {

bool is_torchscript(const ZipReader& zip);

/// Onto the CPU.
torch::jit::Module read_script(Input& input);

/// Adds the layers and weights of a TorchScript file to `layers`, and its switches to `modes`, which must outlive the
/// result. Errors speak of "it".
std::unique_ptr<ModelGraph> load_script_graph(Input& input, LayerTree& layers, Modes& modes);

}  // namespace fulgur::detail
