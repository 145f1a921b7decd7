#include "distributed/ordered_sum.h"

#include <ATen/ATen.h>

#include "device/kinds.h"
#include "distributed/access.h"
#include "distributed/channel.h"

namespace fulgur::detail {
namespace {

void add_into(const OrderedSum::Tensors& left, const OrderedSum::Tensors& right) {
  if (!left.empty()) at::_foreach_add_(left, right);
}

}  // namespace

void OrderedSum::Forest::plant(Tree tree) {
  while (!trees.empty() && trees.back().terms == tree.terms && trees.back().first % (2 * tree.terms) == 0) {
    add_into(trees.back().sum, tree.sum);
    tree = {trees.back().first, 2 * tree.terms, std::move(trees.back().sum)};
    trees.pop_back();
  }
  trees.push_back(std::move(tree));
}

OrderedSum::Tensors OrderedSum::Forest::total() {
  for (; trees.size() > 1; trees.pop_back()) add_into(trees[trees.size() - 2].sum, trees.back().sum);
  return std::move(std::exchange(trees, {}).front().sum);
}

OrderedSum::OrderedSum(Group group, std::int64_t terms) : group_(std::move(group)), carried_(terms / group_.size()) {}

void OrderedSum::add(Tensors term) {
  const at::NoGradGuard no_grad;
  own_.plant({group_.rank() * carried_ + added_++, 1, std::move(term)});
}

OrderedSum::Tensors OrderedSum::finish() {
  const at::NoGradGuard no_grad;
  added_ = 0;
  if (group_.size() == 1) return own_.total();
  for (const auto& places : places_by_kind(own_.trees.front().sum)) finish_across_ranks(places);
  return std::move(std::exchange(own_.trees, {}).front().sum);
}

// It leaves the result in the first tree.
void OrderedSum::finish_across_ranks(const std::vector<std::size_t>& places) {
  const auto chosen = [&](const Forest::Tree& tree) {
    Tensors tensors;
    for (const std::size_t place : places) tensors.push_back(tree.sum[place]);
    return tensors;
  };
  const std::int64_t members = group_.size();
  std::int64_t length = 0;
  for (const at::Tensor& tensor : chosen(own_.trees.front())) length += tensor.numel();
  const std::int64_t slice = length / members + 1;
  Tensors rows;
  for (const Forest::Tree& tree : own_.trees) {
    rows.push_back(at::constant_pad_nd(at::flatten_dense_tensors(chosen(tree)), {0, members * slice - length})
                       .view({members, slice}));
  }

  std::vector<Forest::Tree> all;
  std::vector<std::int64_t> sizes;
  for (std::int64_t member = 0; member < members; ++member) {
    Forest outline;
    for (std::int64_t term = 0; term < carried_; ++term) outline.plant({member * carried_ + term, 1, {}});
    all.insert(all.end(), outline.trees.begin(), outline.trees.end());
    sizes.push_back(std::ssize(outline.trees) * slice);
  }
  Channel& channel = GroupAccess::channel(group_);
  const Tensors received = channel.all_to_all(at::cat(std::exchange(rows, {}), 1), sizes).split(slice);
  Forest forest;
  for (std::size_t i = 0; i < all.size(); ++i) forest.plant({all[i].first, all[i].terms, {received[i]}});

  const at::Tensor whole = channel.gather(forest.total().front()).view(-1).narrow(0, 0, length);
  const Tensors results = chosen(own_.trees.front());
  at::_foreach_copy_(results, at::unflatten_dense_tensors(whole, results));
}

}  // namespace fulgur::detail
