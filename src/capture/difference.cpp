#include <algorithm>
#include <bit>

#include <ATen/ATen.h>
#include <fmt/ostream.h>

#include "base/text.h"
#include "capture/recording.h"

namespace fulgur::detail {
namespace {

std::string changing_number(const std::string& name, const auto& then, const auto& now) {
  return text(
      "a number changes: {} gets {} in one batch and {} in another. Keep such a number in a tensor, and set that with "
      "fill_ in on_train_batch_start",
      name, fmt::streamed(then), fmt::streamed(now));
}

bool is_same_value(const c10::IValue& a, const c10::IValue& b) {
  if (a.tagKind() != b.tagKind()) return false;
  if (a.isDouble()) return std::bit_cast<std::uint64_t>(a.toDouble()) == std::bit_cast<std::uint64_t>(b.toDouble());
  if (a.isList()) return std::ranges::equal(a.toListRef(), b.toListRef(), is_same_value);
  return a == b;
}

at::Scalar number_in(const Buffer& buffer, const View& view) {
  return tensor_on(buffer.contents.storage(), view).item();
}

class Comparison {
 public:
  Comparison(const Recording& recorded, const Recording& step)
      : recorded_(recorded), step_(step), is_alike_(step.buffers.size()) {}

  std::optional<std::string> of(const Entry& then, const Entry& now) {
    if (then.kind == now.kind && then.kind != Entry::Kind::Op && then.description != now.description) {
      return text("it has {} in one batch and {} in another. Give what changes as a tensor that ops compute",
                  then.description, now.description);
    }
    if (then.kind != now.kind || then.op != now.op || then.grad_mode != now.grad_mode || !then.leaf.is_same(now.leaf))
      return other_ops(then.name(), now.name());
    for (std::size_t i = 0; i < now.arguments.size(); ++i) {
      if (auto found = of(now.name(), then.arguments[i], now.arguments[i])) return found;
    }
    for (std::size_t i = 0; i < now.results.size(); ++i) {
      if (auto found = of(now.name(), then.results[i], now.results[i])) return found;
    }
    return std::nullopt;
  }

  static std::string other_ops(std::string_view then, std::string_view now) {
    return text(
        "its ops differ: one batch has {} where another has {}. Move what depends on batch_idx or a counter into a "
        "hook",
        then, now);
  }

 private:
  std::optional<std::string> of(const std::string& name, const Operand& then, const Operand& now) {
    if (now.value.isGenerator() && !is_same_value(then.value, now.value))
      return text("{} gets a new generator each time. Keep one in the module", name);
    if (!is_same_value(then.value, now.value)) return changing_number(name, then.value, now.value);
    if (then.views != now.views)
      return text(
          "{} has other tensors, shapes or slices from batch to batch. Choose by a tensor, as with index_select", name);
    for (const View& view : now.views) {
      if (!view.is_defined() || is_alike_[view.buffer]) continue;
      if (auto found = of(name, view, recorded_.buffers[view.buffer], step_.buffers[view.buffer])) return found;
      is_alike_[view.buffer] = true;
    }
    return std::nullopt;
  }

  static std::optional<std::string> of(const std::string& name, const View& view, const Buffer& then,
                                       const Buffer& now) {
    const bool is_alike = then.kind == now.kind && then.device == now.device && then.bytes == now.bytes &&
                          then.tensors == now.tensors && (!now.tensors.empty() || then.storage == now.storage);
    if (is_alike && (now.kind != Buffer::Kind::Constant || at::equal(then.contents, now.contents))) return std::nullopt;
    if (is_alike && view.is_number) return changing_number(name, number_in(then, view), number_in(now, view));
    return text(
        "{} gets a tensor that changes from batch to batch, and that no op of the step has made. Keep one tensor in "
        "the module, and set it with copy_ in on_train_batch_start",
        name);
  }

  const Recording& recorded_;
  const Recording& step_;
  /// By buffer.
  std::vector<bool> is_alike_;
};

}  // namespace

std::optional<std::string> difference(const Recording& recorded, const Recording& step, bool forward_only) {
  Comparison comparison(recorded, step);
  const auto name_at = [](const Recording& recording, std::size_t i) {
    return i < recording.entries.size() ? recording.entries[i].name() : "its end";
  };
  for (std::size_t i = 0;
       i < (forward_only ? step.entries.size() : std::max(recorded.entries.size(), step.entries.size())); ++i) {
    if (i == std::min(recorded.entries.size(), step.entries.size()))
      return Comparison::other_ops(name_at(recorded, i), name_at(step, i));
    if (auto found = comparison.of(recorded.entries[i], step.entries[i])) return found;
  }
  return std::nullopt;
}

}  // namespace fulgur::detail
