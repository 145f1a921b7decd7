#pragma once

#include <filesystem>
#include <string>

#include <torch/csrc/jit/api/module.h>
#include <torch/torch.h>

namespace fulgur::test {

/// Writes a TorchScript model with this `forward`, in Python, and with one weight `self.w`, which is 1.
inline std::filesystem::path scripted(const std::filesystem::path& path, const std::string& forward) {
  torch::jit::Module module("Scripted");
  module.register_attribute("training", c10::BoolType::get(), true);
  module.register_parameter("w", torch::ones({}).requires_grad_(), /*is_buffer=*/false);
  module.define(forward + "\n");
  module.save(path);
  return path;
}

}  // namespace fulgur::test
