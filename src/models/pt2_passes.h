// From the program that was trained to one for inference.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "models/pt2_program.h"

namespace fulgur::detail {

/// Has PyTorch run the ops as `Pt2Compiler` does, on tensors of any layout.
void loosen_layouts(Pt2Program& program);

/// Turns off dropout and the norms' batch statistics. It then changes no buffer, not even those that are `written`.
void switch_to_evaluation(Pt2Program& program, const std::set<std::string>& written);

/// Takes out the outputs that are single numbers, and the inputs that only those need. The input `labels` goes with all
/// that depends on it, unless the output `scores` does. A program that returns only numbers stays as it is.
void drop_losses(Pt2Program& program, const std::string& labels, const std::string& scores);

/// Takes out the nodes that nothing needs.
void drop_unused(Pt2Program& program);

}  // namespace fulgur::detail
