#include "capture/recorded_step.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "base/scope.h"
#include "base/text.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

constexpr const char* not_one_plain_pass =
    "its backward pass keeps the graph, runs twice, or has more to it than the loss. Put all terms into the loss that "
    "it returns, and leave backward as it is";

bool are_equal(const RandomState& one, const RandomState& other) {
  return checksum_of(one.upcoming()) == checksum_of(other.upcoming());
}

}  // namespace

StepResult RecordedStep::forward(c10::function_ref<StepResult()> step) {
  const auto is_wanted = [&] {
    if (backward_work() == BackwardWork::Accumulation)
      recorder_.refuse("it calls backward itself. Return the loss, or use torch::autograd::grad");
    return true;
  };
  StepResult result;
  random_states_.emplace_back(device_);
  recorder_.record([&] { result = step(); }, is_wanted);
  random_states_.emplace_back(device_);
  recorder_.add_loss(result.loss, result.weight_tensor, result.weight);
  if (result.weight_tensor.defined()) result.weight_tensor = result.weight_tensor.detach().clone();
  if (!result.loss.defined() || recorder_.refusal()) {
    finish();
  } else if (result.loss.requires_grad()) {
    result.loss = boundary_ = result.loss.clone();
    boundary_.register_hook([self = std::weak_ptr(self_)](const at::Tensor& gradient) {
      return self.expired() ? gradient : (*self.lock())->take_seed(gradient);
    });
  }
  return result;
}

void RecordedStep::backward(c10::function_ref<void()> pass) {
  if (!boundary_.defined()) return pass();
  if (boundary_._version() != 0) recorder_.refuse("a hook changes its loss in place. Do that in the step");
  {
    const AtExit unhook(graph_.emplace(boundary_).watch(std::bind_front(&Recorder::add_gradient, &recorder_)));
    const ScopedValue inside(is_in_backward_, true);
    random_states_.emplace_back(device_);
    recorder_.record(pass, [&] { return wants_op_of_backward(); });
    random_states_.emplace_back(device_);
  }
  if (!has_seed_) recorder_.refuse(not_one_plain_pass);
  // Without its graph, a tensor of the step lives on only if the step has kept it.
  if (!recorder_.refusal()) cut_off_graph(boundary_);
  boundary_.reset();
  finish();
}

bool RecordedStep::end_without_backward() {
  if (!boundary_.defined() || random_states_.size() > 2) return false;
  cut_off_graph(boundary_);
  boundary_.reset();
  finish();
  return true;
}

void RecordedStep::undo() {
  random_states_.front().apply();
  const Recording& recording = recorder_.recording();
  std::vector<at::Generator> generators = recording.generators;
  for (std::size_t i = 0; i < generators.size(); ++i) generators[i].set_state(recorder_.generator_states()[i]);
  if (recorder_.refusal()) return;
  for (const auto& [id, original] : recorder_.buffers().originals()) {
    const Buffer& buffer = recording.buffers[id];
    bytes_at(recorder_.buffers().addresses()[id], buffer.bytes, buffer.device)
        .copy_(bytes_at(original.data_ptr(), buffer.bytes, buffer.device));
  }
}

void RecordedStep::finish() {
  recorder_.finish();
  is_complete_ = true;
}

at::Tensor RecordedStep::take_seed(const at::Tensor& gradient) {
  if (!is_in_backward_ || std::exchange(has_seed_, true) || !graph_->has_plain_pass()) {
    recorder_.refuse(not_one_plain_pass);
    return gradient;
  }
  at::Tensor seed;
  Recorder::aside([&] { seed = gradient.clone(at::MemoryFormat::Contiguous); });
  recorder_.add_seed(seed);
  return seed;
}

bool RecordedStep::wants_op_of_backward() {
  const BackwardWork work = backward_work();
  if (work == BackwardWork::Accumulation && !graph_->is_under_way()) recorder_.refuse(not_one_plain_pass);
  return has_seed_ && work == BackwardWork::Derivative;
}

// What the step has written to is given the copies of what it held before, so there is nothing to take back.
std::optional<std::string> RecordedStep::rehearse(Executor& executor) {
  const Recording& recording = recorder_.recording();
  Addresses addresses = recorder_.buffers().addresses();
  std::map<int, at::Tensor> copies;
  for (const auto& [id, original] : recorder_.buffers().originals())
    addresses[id] = (copies[id] = original.clone()).data_ptr();

  const IsolatedRandomState isolated(device_);
  std::vector<at::Generator> generators = recording.generators;
  std::vector<at::Tensor> later_states;
  for (std::size_t i = 0; i < generators.size(); ++i) {
    later_states.push_back(generators[i].get_state());
    generators[i].set_state(recorder_.generator_states()[i]);
  }
  const AtExit restore([&] {
    for (std::size_t i = 0; i < generators.size(); ++i) generators[i].set_state(later_states[i]);
    executor.release();
  });

  // A gradient that is all rounding, as that of a bias before a batch norm, counts by the largest.
  double scale = 0;
  for (const Digest& digest : std::span(recorder_.digests()).subspan(recorder_.forward_digests()))
    scale = std::max(scale, digest.norm());
  std::optional<std::string> other;
  auto expected = recorder_.digests().begin();
  const auto compare = [&](const Entry& entry, std::span<at::Tensor> tensors) {
    for (const at::Tensor& tensor : tensors) {
      if (!(expected++)->matches(Digest(tensor), entry.kind == Entry::Kind::Gradient ? scale : 0) && !other)
        other = entry.description;
    }
  };
  for (std::size_t phase = 0; phase < random_states_.size() / 2; ++phase) {
    random_states_[2 * phase].apply();
    executor.run(static_cast<Phase>(phase), addresses, compare);
    if (!other && !are_equal(RandomState(device_), random_states_[2 * phase + 1])) other = "the random state";
  }
  for (const auto& [id, copy] : copies) {
    const Buffer& buffer = recording.buffers[id];
    const c10::Storage real = borrowed(recorder_.buffers().addresses()[id], buffer.bytes, buffer.device);
    if (!other && !Digest(tensor_on(real, *buffer.written)).matches(Digest(tensor_on(copy.storage(), *buffer.written))))
      other = "a tensor that it changes";
  }
  if (!other) return std::nullopt;
  return text(
      "its ops alone give another value for {}. Don't write to tensors through data_ptr or accessors, and don't seed "
      "generators, in the step. If a kernel varies by itself, set deterministic",
      *other);
}

}  // namespace fulgur::detail
