#pragma once

#include <memory>

#include "libtorch/models/graph.h"
#include "libtorch/models/modes.h"
#include "models/pt2_archive.h"

namespace fulgur::detail {

/// Adds the layers and weights of an exported program to `layers`, and its switches to `modes`, which must outlive the
/// result. Errors speak of "it".
std::unique_ptr<ModelGraph> load_pt2_graph(Pt2Archive& archive, LayerTree& layers, Modes& modes);

}  // namespace fulgur::detail
