#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <fulgur/data/any_batch.h>

namespace fulgur::detail {

/// The one primitive on which all operations on batches are built.
struct BatchAccess {
  static void walk(const AnyBatch& batch, AnyBatch::OnTensor on_tensor, AnyBatch::OnTexts on_texts,
                   AnyBatch::OnOther on_other);
  /// Each string counts among the others.
  static void walk(const AnyBatch& batch, AnyBatch::OnTensor on_tensor, AnyBatch::OnOther on_other);
  static AnyBatch copy(const AnyBatch& batch);
};

/// A copy of `batch` with `change(tensor)` in place of each tensor.
AnyBatch map_tensors(const AnyBatch& batch, c10::function_ref<at::Tensor(const at::Tensor&)> change);

/// The same in place. `change` is given the batch's own reference to each tensor, which may be the only one.
void replace_tensors(const AnyBatch& batch, c10::function_ref<at::Tensor(at::Tensor)> change);

/// The vectors of strings in `batch`, in the order of its members.
std::vector<std::vector<std::string>*> texts_of(const AnyBatch& batch);

/// The type of the first member of `batch` that is neither a tensor nor a vector of strings, if there is one.
std::optional<std::string> first_non_column(const AnyBatch& batch);

struct BatchSize {
  std::optional<std::int64_t> of_first_tensor;
  bool tensors_agree = true;
};

BatchSize batch_size(const AnyBatch& batch);

}  // namespace fulgur::detail
