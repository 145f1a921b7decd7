#include "sharding/sharding.h"

#include <algorithm>
#include <map>
#include <set>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"
#include "distributed/access.h"
#include "sharding/local_ops.h"

namespace fulgur::detail {
namespace {

/// A sharded tensor in another type. Autograd saves autocast's copy of each weight, and these take no memory.
class Cast final : public Deferred {
 public:
  Cast(const at::Tensor& source, at::ScalarType dtype)
      : Deferred({dtype, source.sizes().vec(), source.strides().vec()}, source.device()),
        source_(source.tensor_data()) {}

  at::Tensor fetch() override {
    const at::Tensor whole = fetched(source_);
    return at::empty_strided(layout.sizes, layout.strides, whole.options().dtype(layout.dtype)).copy_(whole);
  }

 private:
  at::Tensor source_;
};

/// The one that shards new parameters on this thread, if any.
constinit thread_local Sharding* taker_of_new = nullptr;

bool has_deferred(const c10::IValue& value) {
  if (value.isTensor()) return Deferred::of(value.toTensor()) != nullptr;
  return (value.isTensorList() || value.isOptionalTensorList()) && std::ranges::any_of(value.toListRef(), has_deferred);
}

bool needs_no_values(const c10::OperatorHandle& op, bool is_in_step) {
  const std::vector<c10::Argument>& results = op.schema().returns();
  const bool is_view = results.size() == 1 && results[0].alias_info() != nullptr && !results[0].alias_info()->isWrite();
  return is_view || op.hasTag(at::Tag::inplace_view) || short_name(op).starts_with("new_") ||
         (is_in_step && short_name(op).ends_with("_like")) ||
         is_one_of(op, {"_unsafe_view", "is_pinned", "is_same_size", "is_set_to"});
}

/// The type, if the call only changes that of a whole sharded tensor.
std::optional<at::ScalarType> type_cast_to(const OpCall& call) {
  if (!is_one_of(call.op, {"_to_copy"})) return std::nullopt;
  const std::span<const c10::IValue> arguments = call.arguments();
  const at::Tensor& source = arguments[0].toTensor();
  const bool stays =
      arguments[3].toOptional<at::Device>().value_or(source.device()) == source.device() &&
      arguments[6].toOptional<at::MemoryFormat>().value_or(at::MemoryFormat::Preserve) == at::MemoryFormat::Preserve;
  return stays && Deferred::of(source)->is_all(source) ? arguments[1].toOptional<at::ScalarType>() : std::nullopt;
}

Mesh mesh_of(const Group& all, std::int64_t ranks_per_copy) {
  if (ranks_per_copy == all.size()) return {all, all, {}};
  return {all, all.split(all.rank() / ranks_per_copy), all.split(all.rank() % ranks_per_copy)};
}

}  // namespace

Sharding::Sharding(const Group& all, std::int64_t ranks_per_copy) : mesh_(mesh_of(all, ranks_per_copy)) {
  GroupAccess::channel(all).share_memory();
  if (taker_of_new) taker_of_new->end_new_parameters();
}

Sharding::~Sharding() {
  if (taker_of_new == this) clean_up("sharding the last parameters", [&] { end_new_parameters(); });
}

void Sharding::shard_new_parameters() { taker_of_new = this; }

void Sharding::end_new_parameters() {
  taker_of_new = nullptr;
  shard_made_parameters();
  made_.clear();
}

NamedTensors Sharding::shard(const NamedTensors& parameters) const {
  const Plain plain;
  NamedTensors chosen;
  std::set<const void*> addresses;
  for (const auto& [name, parameter] : parameters) {
    if (Deferred::of(parameter) || parameter.layout() != at::kStrided || parameter.dim() == 0 || parameter.numel() == 0)
      continue;
    require(addresses.insert(parameter.const_data_ptr()).second,
            "Trainer: {:?} shares its memory with another parameter, and sharding would part them. Tie them by "
            "registering one tensor in both places.",
            name);
    chosen.emplace_back(name, parameter);
  }
  for (const auto& [name, parameter] : chosen)
    parameter.set_data(ShardedStorage::cut(text("{:?}", name), parameter, split()));
  return chosen;
}

// By the time that the next large tensor is made, the one before has been registered and filled.
void Sharding::shard_made_parameters() {
  const Plain plain;
  std::erase_if(made_, [&](const auto& weak) {
    const at::Tensor tensor = weak.lock();
    if (!tensor.defined() || Deferred::of(tensor)) return true;
    if (!tensor.requires_grad() || !tensor.is_leaf() || tensor.storage().use_count() > 1) return false;
    tensor.set_data(ShardedStorage::cut(text("a parameter of the shape {}", tensor.sizes()), tensor, split()));
    return true;
  });
}

at::Tensor Sharding::gather(ShardedStorage& shard) {
  const Plain plain;
  if (at::Tensor whole = units_ ? units_->gather(shard, direction_) : at::Tensor(); whole.defined()) return whole;
  const std::vector<std::string> names = from_all(mesh_.all, "reading a sharded tensor", shard.name);
  const auto other = std::ranges::find_if(names, [&](const std::string& name) { return name != names.front(); });
  if (other != names.end())
    fail("Trainer: rank 0 reads {}, and rank {} {}. Read sharded tensors on all ranks alike.", names.front(),
         other - names.begin(), *other);
  const ShardedStorage* const only = &shard;
  return Gathering(mesh_, {&only, 1}).finish().front();
}

void Sharding::intercept(const OpCall& call) {
  if (std::ranges::none_of(call.arguments(), has_deferred)) return run_plain(call);
  // In inference mode, an op that is made of others comes here whole.
  if (is_composite(call.op)) return call.run();
  const Pause pause;
  if (!run_without_gathering(call)) run_gathered(call);
}

void Sharding::run_plain(const OpCall& call) {
  const Pause pause;
  call.run();
  if (taker_of_new != this || call.results().size() != 1 || !call.results()[0].isTensor() ||
      call.op.schema().returns()[0].alias_info() != nullptr)
    return;
  const at::Tensor& made = call.results()[0].toTensor();
  if (!made.defined() || made.layout() != at::kStrided || made.numel() < ShardedStorage::large_elements) return;
  shard_made_parameters();
  made_.emplace_back(made);
}

bool Sharding::run_without_gathering(const OpCall& call) {
  const bool is_in_step = direction_ != Units::Direction::None;
  if (needs_no_values(call.op, is_in_step)) return call.run(), true;
  if (is_in_step) {
    const std::optional<at::ScalarType> dtype = type_cast_to(call);
    if (dtype) call.answer(Deferred::make<Cast>(call.arguments()[0].toTensor(), *dtype));
    return dtype.has_value();
  }
  if (is_one_of(call.op, {"_foreach_norm"})) return take_norms(call), true;
  const bool looks_for_overflow = is_one_of(call.op, {"_amp_foreach_non_finite_check_and_unscale_"});
  const at::Tensor found_overflow = looks_for_overflow ? call.arguments()[1].toTensor() : at::Tensor();
  const auto written = run_on_own_rows(call);
  if (!written) return false;
  const Plain plain;
  for (const ShardedStorage* shard : *written) {
    if (units_) units_->forget(*shard);
  }
  if (looks_for_overflow) found_overflow.copy_(mesh_.all.all_reduce(found_overflow, Reduce::Max));
  return true;
}

void Sharding::run_gathered(const OpCall& call) {
  struct Lent {
    at::Tensor original;
    at::Tensor view;
    bool is_written;
  };
  require(!is_one_of(call.op, {"embedding_renorm_"}),
          "Trainer: an embedding's max_norm changes other rows on each rank, so it can't be sharded. Call renorm_ on "
          "its weight in a hook instead.");
  std::map<Deferred*, at::Tensor> wholes;
  std::vector<Lent> lent;
  for (std::size_t i = 0; c10::IValue& argument : call.arguments()) {
    const bool is_written = writes_to(call.op, call.op.schema().arguments()[i++]);
    argument = with_tensors(argument, [&](const at::Tensor& tensor) {
      Deferred* const storage = Deferred::of(tensor);
      if (!storage) return tensor;
      require(!is_written || Deferred::of<ShardedStorage>(tensor),
              "Trainer: {} changes a sharded weight's copy in another type. Change a clone of that.",
              call.op.schema().name());
      at::Tensor& whole = wholes[storage];
      if (!whole.defined()) whole = storage->fetch();
      return lent.emplace_back(Lent{tensor, viewed_in(whole, tensor), is_written}).view;
    });
  }
  call.run();
  for (const auto& [original, view, is_written] : lent) {
    if (!is_written) continue;
    auto& shard = *Deferred::of<ShardedStorage>(original);
    shard.rows.copy_(shard.split.part_of(wholes.at(&shard)));
    for (c10::IValue& result : call.results()) {
      if (result.isTensor() && result.toTensor().is_same(view)) result = original;
    }
  }
}

// This is what clipping asks. For the Euclidean norm, the ranks need only sum their squares.
void Sharding::take_norms(const OpCall& call) const {
  const Plain plain;
  const std::vector<at::Tensor> tensors = call.arguments()[0].toTensorVector();
  const at::Scalar order = call.arguments()[1].toScalar();
  const auto dtype = call.arguments()[2].toOptional<at::ScalarType>();
  std::vector<at::Tensor> norms(tensors.size());
  std::vector<std::size_t> summed;
  std::vector<at::Tensor> rows;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto* shard = Deferred::of<ShardedStorage>(tensors[i]);
    if (shard && shard->is_all(tensors[i]) && order.toDouble() == 2) {
      summed.push_back(i);
      rows.push_back(shard->rows);
    } else {
      norms[i] = at::_foreach_norm({fetched(tensors[i])}, order, dtype).front();
    }
  }
  if (!rows.empty()) {
    const std::vector<at::Tensor> own = at::_foreach_norm(rows, order, dtype);
    const at::Tensor all = at::stack(own);
    const at::Tensor roots =
        mesh_.shards.all_reduce(all.to(at::promote_types(all.scalar_type(), at::kFloat)).square()).sqrt();
    for (std::size_t i = 0; i < own.size(); ++i)
      norms[summed[i]] = roots[static_cast<std::int64_t>(i)].to(own[i].scalar_type());
  }
  call.answer(norms);
}

}  // namespace fulgur::detail
