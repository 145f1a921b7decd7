#pragma once

#include <list>
#include <memory>

#include "capture/op_list.h"

namespace fulgur::detail {

/// Calls a function of CPU tensors, without gradients. Once inputs of one layout have come a few times, it replays the
/// function's ops instead. So those must follow from the layouts alone, or else from values, which shows in a
/// recording. It is for one thread at a time.
class ReplayedFunction {
 public:
  using Tensors = std::span<const at::Tensor>;
  using Function = c10::function_ref<std::vector<at::Tensor>()>;
  /// The results are valid only during its call.
  using Receive = c10::function_ref<void(Tensors results)>;

  /// What replays a function for inputs of one layout.
  class Replay : NonCopyable {
   public:
    Replay(Recording recording, Arena& arena, bool out_forms);

    void run(Tensors inputs, Receive receive);
    /// That of its largest tensor.
    std::size_t most_bytes() const { return most_bytes_; }

   private:
    friend ReplayedFunction;

    Recording recording_;
    OpList ops_;
    Addresses addresses_;
    std::size_t most_bytes_ = 0;
    std::int64_t version_ = -1;
  };

  /// Null if there is none. `version` has to change whenever the function's own tensors may have moved.
  Replay* replay_for(Tensors inputs, std::int64_t version);
  /// For the inputs that have just had none. `function` computes on them.
  void call(Tensors inputs, Function function, Receive receive);

 private:
  struct Variant {
    std::vector<std::int64_t> layout;
    std::int64_t calls = 0;
    std::unique_ptr<Replay> replay{};
  };

  std::vector<at::Tensor> record(Variant& variant, Tensors inputs, Function function);

  Arena arena_{at::kCPU};
  /// From the one that was used last.
  std::list<Variant> variants_;
  std::vector<std::int64_t> layout_;
};

}  // namespace fulgur::detail
