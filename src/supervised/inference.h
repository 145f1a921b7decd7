#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <shared_mutex>

#include <fulgur/supervised/supervised_module.h>

#include "capture/replayed_function.h"

namespace fulgur::detail {

/// Runs a `SupervisedModule` outside any loop, on any number of threads at once. Meanwhile the module is in eval mode,
/// and nothing changes it.
class Inference : NonCopyable {
 public:
  using Tensors = ReplayedFunction::Tensors;

  struct Options {
    /// See `are_tuned`.
    Kernels kernels = Kernels::Tuned;
    /// For autocast.
    std::optional<at::ScalarType> mixed{};
    /// How many LibTorch uses in a call. Unset, it has as many as the calling thread says.
    std::optional<int> threads{};
  };

  /// `module` is borrowed.
  Inference(const SupervisedModule& module, Options options);

  /// Where the weights are.
  at::Device device() const { return weight_.defined() ? weight_.device() : at::kCPU; }

  /// The inputs may be on any device.
  void predict(Tensors inputs, ReplayedFunction::Receive receive);

  /// For each input, the gradient of the sum of the first `outputs`, each times what `weight_for` gives for it. That of
  /// an input of integers is undefined.
  std::vector<at::Tensor> vjp(Tensors inputs, std::size_t outputs,
                              c10::function_ref<at::Tensor(std::size_t place, const at::Tensor& output)> weight_for);

  /// Call it, between two of those, after the module has been trained.
  void note_change() { ++version_; }

 private:
  /// What one thread at a time predicts with. It has cache lines to itself.
  struct alignas(128) Lane {
    std::mutex mutex;
    std::unique_ptr<ReplayedFunction> function;
  };

  std::unique_lock<std::mutex> take_lane(Lane*& lane);
  std::vector<at::Tensor> run(Tensors inputs);

  const SupervisedModule& module_;
  Options options_;
  at::Tensor weight_;
  /// Whether a run of the model changes it, if only for a while. Such runs take turns, and are not replayed.
  bool has_state_;
  std::int64_t version_ = 0;
  /// The first run of a version may bring the model's constants up to date, and so has it to itself.
  std::atomic<std::int64_t> settled_version_ = -1;
  std::shared_mutex runs_;
  std::array<Lane, 256> lanes_;
};

}  // namespace fulgur::detail
