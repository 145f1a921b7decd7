#include "libtorch/models/script_export.h"

#include <sstream>

#include "libtorch/models/script_graph.h"
#include "libtorch/models/script_rewriter.h"

namespace fulgur::detail {

std::string trained_script(Input& input, const std::function<at::Tensor(const std::string&)>& weight, bool switches_off,
                           const std::string& extra_name, const std::string& extra_content) {
  torch::jit::Module root = read_script(input);
  const at::NoGradGuard no_grad;
  for (const auto& [name, tensor] : root.named_parameters()) tensor.copy_(weight(name));
  for (const auto& [name, tensor] : root.named_buffers()) tensor.set_data(weight(name));
  root.eval();
  if (switches_off) {
    for (const torch::jit::Module& module : root.modules()) switch_off(module);
  }
  std::ostringstream stream;
  root.save(stream, {{extra_name, extra_content}});
  return std::move(stream).str();
}

}  // namespace fulgur::detail
