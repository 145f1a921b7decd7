#pragma once

#include <c10/util/FunctionRef.h>

#include "capture/buffer_table.h"
#include "libtorch/interceptor.h"

namespace fulgur::detail {

/// Enough of a tensor's values to compare them with others later. It waits for the device.
class Digest {
 public:
  explicit Digest(const at::Tensor& tensor);
  /// Where kernels repeat themselves, all bits must agree. Elsewhere, the two may differ by a hundredth of their norm
  /// or of `scale`.
  bool matches(const Digest& other, double scale = 0) const;
  double norm() const { return norm_; }

 private:
  std::optional<std::uint32_t> checksum_;
  double norm_ = 0;
};

/// Notes what a step does while it runs as usual.
class Recorder final : private Interceptor {
 public:
  explicit Recorder(std::span<const at::Tensor> batch);

  // For the parts of Fulgur that a step may call. They do nothing unless it is being recorded.

  /// The one that is recording this thread, if any.
  static Recorder* active() { return current; }
  /// Runs `effect` now, unrecorded, and in each replay. `description` must have all else that it depends on.
  void run_effect(std::string description, std::span<const at::Tensor> tensors, Effect effect);
  /// The step depends on what `read` gives.
  void guard(std::string_view name, std::function<double()> read);
  /// The step can't be replayed. `cause` is as `Unreplayable` has it.
  void refuse(std::string cause);
  bool has_effects() const;

  // For the one who runs the step

  /// Runs `code`, and records the ops for which `is_wanted` holds.
  void record(c10::function_ref<void()> code, c10::function_ref<bool()> is_wanted);
  /// From now on, effects are noted and not run.
  void mute() { is_muted_ = true; }
  /// Runs `code` unrecorded.
  static void aside(c10::function_ref<void()> code);
  void add_loss(const at::Tensor& loss, const at::Tensor& weight, std::optional<double> weight_number);
  void add_seed(const at::Tensor& seed);
  void add_gradient(const at::Tensor& leaf, const at::Tensor& gradient);
  /// Comes once the step has let go of its tensors.
  void finish();

  const std::optional<std::string>& refusal() const { return refusal_; }
  const std::vector<Guard>& guards() const { return guards_; }
  /// The rest holds only if there is no refusal.
  Recording& recording() { return recording_; }
  const BufferTable& buffers() const { return *buffers_; }
  /// Of each tensor that an entry gives to the host, in order.
  const std::vector<Digest>& digests() const { return digests_; }
  /// How many of them are of the forward pass.
  std::size_t forward_digests() const { return forward_digests_; }
  /// The states of the recording's generators when it first used them.
  const std::vector<at::Tensor>& generator_states() const { return generator_states_; }

 private:
  void intercept(const OpCall& call) override;
  /// Runs `code` unless there is a refusal, and takes what it throws for one.
  void attempt(c10::function_ref<void()> code);
  void before_op(Entry& entry, std::span<const c10::IValue> arguments);
  void after_op(Entry entry, std::span<const c10::IValue> arguments, std::span<const c10::IValue> results);
  void after_comparison(const at::Tensor& one, const at::Tensor& other, bool are_equal);
  void add_given(Entry entry, std::span<const at::Tensor> tensors);

  static constinit thread_local Recorder* current;
  std::optional<c10::function_ref<bool()>> is_wanted_;
  Recording recording_;
  std::optional<BufferTable> buffers_;
  std::vector<Guard> guards_;
  std::vector<Digest> digests_;
  std::size_t forward_digests_ = 0;
  std::vector<at::Tensor> generator_states_;
  std::optional<std::string> refusal_;
  bool is_muted_ = false;
};

/// For what has an effect outside the step's tensors, and so must never be skipped.
inline void refuse_replay(std::string_view cause) {
  if (Recorder* recorder = Recorder::active()) recorder->refuse(std::string(cause));
}

}  // namespace fulgur::detail
