#include "capture/replayed_function.h"

#include <algorithm>

#include "capture/recorder.h"

namespace fulgur::detail {
namespace {

/// A recording costs about as much as ten calls, so a layout first has to show that it comes again.
constexpr std::int64_t call_to_record = 4;
constexpr std::size_t most_layouts = 32;

bool can_stand_for_others(ReplayedFunction::Tensors inputs) {
  return std::ranges::all_of(inputs, [&](const at::Tensor& input) {
    return std::ranges::count_if(inputs, [&](const at::Tensor& other) { return other.is_alias_of(input); }) == 1;
  });
}

bool draws_noise(const Recording& recording) {
  return std::ranges::any_of(recording.entries, [](const Entry& entry) {
    return entry.op && entry.op->schema().argumentIndexWithName("generator");
  });
}

}  // namespace

ReplayedFunction::Replay::Replay(Recording recording, Arena& arena, bool out_forms)
    : recording_(std::move(recording)), ops_(recording_, arena, out_forms) {
  for (const Buffer& buffer : recording_.buffers) most_bytes_ = std::max(most_bytes_, buffer.bytes);
}

void ReplayedFunction::Replay::run(Tensors inputs, Receive receive) {
  for (std::size_t i = 0; i < inputs.size(); ++i)
    addresses_[i] = inputs[i].data_ptr();  // Theirs are the first buffers.
  ops_.run(Phase::Forward, addresses_, [&](const Entry& entry, std::span<at::Tensor> tensors) {
    &entry == &recording_.entries.back() ? receive(tensors) : entry.effect(tensors);
  });
}

ReplayedFunction::Replay* ReplayedFunction::replay_for(Tensors inputs, std::int64_t version) {
  layout_.clear();
  for (const at::Tensor& input : inputs) {
    layout_.insert(layout_.end(), {static_cast<std::int64_t>(input.scalar_type()), input.dim(), input.is_neg() ? 1 : 0,
                                   input.is_conj() ? 1 : 0});
    for (const at::IntArrayRef numbers : {input.sizes(), input.strides()})
      layout_.insert(layout_.end(), numbers.begin(), numbers.end());
  }
  if (const auto known = std::ranges::find(variants_, layout_, &Variant::layout); known != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, known);
  } else {
    if (variants_.size() == most_layouts) variants_.pop_back();
    variants_.push_front({layout_});
  }
  Variant& variant = variants_.front();
  // Looking for the tensors changes their counts of references, on which threads would hold each other up.
  if (variant.replay && std::exchange(variant.replay->version_, version) != version &&
      !locate(variant.replay->recording_, inputs, variant.replay->addresses_))
    variant = {layout_};
  return variant.replay.get();
}

void ReplayedFunction::call(Tensors inputs, Function function, Receive receive) {
  Variant& variant = variants_.front();
  const bool records = ++variant.calls == call_to_record && can_stand_for_others(inputs);
  receive(records ? record(variant, inputs, function) : function());
}

std::vector<at::Tensor> ReplayedFunction::record(Variant& variant, Tensors inputs, Function function) {
  std::vector<at::Tensor> results;
  Recorder recorder(inputs);
  const auto run = [&] {
    recorder.run_effect("the results", function(), [&](Tensors tensors) {
      for (const at::Tensor& tensor : tensors) results.push_back(tensor.clone());
    });
  };
  recorder.record(run, [] { return true; });
  recorder.finish();
  Recording& recording = recorder.recording();
  if (recorder.refusal() ||
      std::ranges::any_of(recording.buffers, [](const Buffer& one) { return one.written.has_value(); }))
    return results;
  recording.forward_entries = recording.entries.size();

  // An op's form with `out` may round otherwise. Noise can't be compared, so it gets the very ops that were recorded.
  for (const bool out_forms : {!draws_noise(recording), false}) {
    auto replay = std::make_unique<Replay>(recording, arena_, out_forms);
    bool is_right = locate(replay->recording_, inputs, replay->addresses_);
    if (is_right && !draws_noise(recording)) {
      replay->run(inputs, [&](Tensors again) {
        is_right = std::ranges::equal(again, results, [](const at::Tensor& one, const at::Tensor& other) {
          return Digest(one).matches(Digest(other));
        });
      });
    }
    if (!is_right) continue;
    variant.replay = std::move(replay);
    break;
  }
  return results;
}

}  // namespace fulgur::detail
