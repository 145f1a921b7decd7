#include "sharding/local_ops.h"

#include <algorithm>

#include <ATen/ATen.h>

namespace fulgur::detail {
namespace {

bool works_on_lists(const c10::OperatorHandle& op) {
  return (short_name(op).starts_with("_foreach_") &&
          !is_one_of(op, {"_foreach_max", "_foreach_mm", "_foreach_norm", "_foreach_powsum"})) ||
         is_one_of(op, {"_amp_foreach_non_finite_check_and_unscale_", "_fused_adagrad_", "_fused_adam_",
                        "_fused_adamw_", "_fused_sgd_"});
}

bool works_on_elements(const c10::OperatorHandle& op) {
  return (op.hasTag(at::Tag::pointwise) && !op.hasTag(at::Tag::nondeterministic_seeded)) ||
         is_one_of(op, {"_to_copy", "clone", "copy_", "empty_like", "fill_", "full_like", "ones_like", "zero_",
                        "zeros_like"});
}

/// The tensors that an op combines: all of them, or those at one index of its lists.
class Column {
 public:
  void add(const at::Tensor& tensor, bool is_written) {
    members_.push_back({tensor, is_written});
    if (!model_.defined() && Deferred::of(tensor)) model_ = tensor;
  }

  // A plain tensor may be this rank's own data, which is safe to assume otherwise only of what is put into a weight.
  bool is_local(bool is_in_place) const {
    return !model_.defined() || std::ranges::all_of(members_, [&](const Member& one) {
      if (!Deferred::of(one.tensor)) return !one.is_written && (one.tensor.dim() == 0 || is_in_place);
      const auto* other = Deferred::of<ShardedStorage>(one.tensor);
      return other && Deferred::of<ShardedStorage>(model_) && other->is_all(one.tensor) &&
             one.tensor.sizes() == model_.sizes() && other->split == shard().split;
    });
  }

  /// What the op gets for the next member.
  at::Tensor lend() {
    Member& member = members_[lent_count_++];
    if (!model_.defined() || member.tensor.dim() == 0) return member.tensor;
    const auto* own = Deferred::of<ShardedStorage>(member.tensor);
    return member.lent = own ? own->rows : shard().split.part_of(member.tensor.expand(model_.sizes())).contiguous();
  }

  void list_written(std::vector<const ShardedStorage*>& written) const {
    for (const Member& member : members_) {
      if (member.is_written && model_.defined()) written.push_back(Deferred::of<ShardedStorage>(member.tensor));
    }
  }

  at::Tensor result_of(const at::Tensor& local, std::optional<at::MemoryFormat> format) const {
    if (!model_.defined()) return local;
    for (const Member& member : members_) {
      if (member.is_written && member.lent.is_same(local)) return member.tensor;
    }
    const bool keeps_layout = format.value_or(at::MemoryFormat::Preserve) == at::MemoryFormat::Preserve;
    const at::Tensor laid_out = keeps_layout ? model_ : at::empty(model_.sizes(), at::kMeta, format);
    const Deferred::Layout layout{local.scalar_type(), model_.sizes().vec(), laid_out.strides().vec()};
    return Deferred::make<ShardedStorage>(shard().name, layout, shard().split, local);
  }

 private:
  struct Member {
    at::Tensor tensor;
    bool is_written;
    at::Tensor lent{};
  };

  const ShardedStorage& shard() const { return *Deferred::of<ShardedStorage>(model_); }

  std::vector<Member> members_;
  /// The first that isn't plain, if any.
  at::Tensor model_;
  std::size_t lent_count_ = 0;
};

/// Nothing if a sharded tensor is beside the lists of an op that works on those.
std::optional<std::vector<Column>> columns_of(const OpCall& call, bool by_lists) {
  std::vector<Column> columns;
  for (std::size_t i = 0; i < call.arguments().size(); ++i) {
    const c10::IValue& argument = call.arguments()[i];
    if (by_lists && argument.isTensor() && Deferred::of(argument.toTensor())) return std::nullopt;
    if (by_lists != argument.isTensorList()) continue;
    std::size_t index = 0;
    with_tensors(argument, [&](const at::Tensor& tensor) {
      columns.resize(std::max(columns.size(), index + 1));
      columns[index++].add(tensor, writes_to(call.op, call.op.schema().arguments()[i]));
      return tensor;
    });
  }
  return columns;
}

}  // namespace

c10::IValue with_tensors(const c10::IValue& value, c10::function_ref<at::Tensor(const at::Tensor&)> change) {
  if (value.isTensor()) return value.toTensor().defined() ? c10::IValue(change(value.toTensor())) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  BoxedList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(with_tensors(item, change));
  return list;
}

std::optional<std::vector<const ShardedStorage*>> run_on_own_rows(const OpCall& call) {
  const bool by_lists = works_on_lists(call.op);
  auto columns = by_lists || works_on_elements(call.op) ? columns_of(call, by_lists) : std::nullopt;
  const auto is_local = [&](const Column& column) { return column.is_local(call.op.schema().is_mutable()); };
  if (!columns || !std::ranges::all_of(*columns, is_local)) return std::nullopt;

  std::optional<at::MemoryFormat> format;
  for (std::size_t i = 0; c10::IValue& argument : call.arguments()) {
    if (call.op.schema().arguments()[i++].name() == "memory_format")
      format = std::exchange(argument, {}).toOptional<at::MemoryFormat>();
    if (by_lists != argument.isTensorList()) continue;
    auto column = columns->begin();
    argument = with_tensors(argument, [&](const at::Tensor&) { return (column++)->lend(); });
  }
  call.run();
  for (c10::IValue& result : call.results()) {
    auto column = columns->begin();
    result = with_tensors(result, [&](const at::Tensor& rows) { return (column++)->result_of(rows, format); });
  }
  std::vector<const ShardedStorage*> written;
  for (const Column& column : *columns) column.list_written(written);
  return written;
}

}  // namespace fulgur::detail
