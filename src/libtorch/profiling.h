#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "base/scope.h"

namespace fulgur::detail {

/// Notes the outermost ops of this thread, and of the threads that run its backward pass. What an op calls in turn may
/// return memory that is yet to be written.
class OpLog : NonCopyable {
 public:
  using Describe = std::string (*)(const std::vector<at::Tensor>& results);

  explicit OpLog(Describe describe);
  ~OpLog();

  /// A name and a description for each op so far.
  static std::vector<std::string> take();

 private:
  std::uint64_t callback_;
};

/// Kineto's trace of all ops from now on, in Chrome's format.
class KinetoTrace : NonCopyable {
 public:
  explicit KinetoTrace(bool with_cuda_kernels);
  ~KinetoTrace();

  /// Named ranges, which nest.
  void enter(std::string name);
  void leave();
  /// Ends it, and then asks where to write it.
  void save(const std::function<std::filesystem::path()>& file);

 private:
  struct Range;
  std::vector<std::unique_ptr<Range>> ranges_;
  bool is_running_ = true;
};

}  // namespace fulgur::detail
