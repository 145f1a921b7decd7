#pragma once

#include <cstdint>
#include <vector>

#include <fulgur/distributed/group.h>

namespace fulgur::detail {

/// Sums lists of tensors, one for each of N virtual ranks, in an order that depends on N alone.
///
/// The order is a binary tree: 0 + 1, 2 + 3, then those two, and so on. A process adds up the whole subtrees among its
/// own terms as they come, and so holds about log N lists. Each process then finishes the tree for one slice of the
/// elements, and shares the result.
class OrderedSum {
 public:
  using Tensors = std::vector<at::Tensor>;

  /// Each member of `group` has the next `terms / group.size()` terms.
  OrderedSum(Group group, std::int64_t terms);

  /// This process's next term, whose tensors it takes over.
  void add(Tensors term);

  /// Collective.
  Tensors finish();

 private:
  /// The sums of some whole subtrees, from left to right.
  struct Forest {
    struct Tree {
      std::int64_t first;
      std::int64_t terms;
      Tensors sum;
    };

    void plant(Tree tree);
    Tensors total();

    std::vector<Tree> trees;
  };

  void finish_across_ranks(const std::vector<std::size_t>& places);

  Group group_;
  std::int64_t carried_;
  std::int64_t added_ = 0;
  Forest own_;
};

}  // namespace fulgur::detail
