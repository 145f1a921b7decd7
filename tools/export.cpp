#include "export.h"

#include <algorithm>
#include <iostream>

#include <fulgur/supervised/export_model.h>

namespace fulgur::tool {
namespace {

constexpr std::string_view export_usage = R"(Usage: fulgur export RUN TARGET [--original FOLDER]

Writes a trained model for use elsewhere. RUN is a checkpoint, or a run's folder for its best one.

  fulgur export fulgur_logs/version_0 model.pt2
      One file in eval mode that scales and encodes its own inputs. `fulgur predict --model.path` and PyTorch's
      torch.export.load run it, and torch.onnx.export takes it on to ONNX. A TorchScript model becomes a .pt file.

  fulgur export fulgur_logs/version_0 tuned --original bert
      A folder for from_pretrained, like the one of Transformers or PEFT that the model came from.
)";

}  // namespace

int export_command(const std::vector<std::string_view>& words) {
  if (std::ranges::count(words, "--help") + std::ranges::count(words, "-h") > 0)
    return std::cout << export_usage << std::flush ? 0 : 1;
  constexpr std::string_view joined_flag = "--original=";
  ExportModelOptions options;
  std::vector<std::string_view> paths;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--original" && word + 1 != words.end()) {
      options.original = *++word;
    } else if (word->starts_with(joined_flag)) {
      options.original = word->substr(joined_flag.size());
    } else {
      paths.push_back(*word);
    }
  }
  const auto is_no_path = [](std::string_view word) { return word.empty() || word.starts_with("--"); };
  if (paths.size() != 2 || std::ranges::any_of(paths, is_no_path)) {
    std::cerr << export_usage;
    return 2;
  }
  export_model(paths[0], paths[1], options);
  return 0;
}

}  // namespace fulgur::tool
