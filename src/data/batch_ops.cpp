#include "data/batch_ops.h"

#include "base/messages.h"

namespace fulgur {
namespace {

void skip_other(const std::type_info&, std::span<const std::byte>) {}
void skip_tensor(at::Tensor&) {}
void skip_texts(std::vector<std::string>&) {}

}  // namespace

std::vector<at::Tensor> AnyBatch::tensors() const {
  std::vector<at::Tensor> found;
  detail::BatchAccess::walk(*this, [&](const at::Tensor& tensor) { found.push_back(tensor); }, skip_texts, skip_other);
  return found;
}

void AnyBatch::check_type(const std::type_info& wanted) const {
  if (!holder_) {
    detail::fail("AnyBatch: asked for a {}, but there is no batch. Only the batch hooks' events have one.",
                 detail::type_name(wanted));
  }
  if (holder_->type() != wanted) {
    detail::fail("AnyBatch: asked for a {}, but the batch is a {}. Ask for that type.", detail::type_name(wanted),
                 detail::type_name(holder_->type()));
  }
}

namespace detail {

void BatchAccess::walk(const AnyBatch& batch, AnyBatch::OnTensor on_tensor, AnyBatch::OnTexts on_texts,
                       AnyBatch::OnOther on_other) {
  if (batch) batch.holder_->walk(on_tensor, on_texts, on_other);
}

void BatchAccess::walk(const AnyBatch& batch, AnyBatch::OnTensor on_tensor, AnyBatch::OnOther on_other) {
  const auto on_texts = [&](const std::vector<std::string>& texts) {
    for (const std::string& one : texts) on_other(typeid(one), plain_bytes(one));
  };
  walk(batch, on_tensor, on_texts, on_other);
}

AnyBatch BatchAccess::copy(const AnyBatch& batch) {
  AnyBatch result;
  if (batch) result.holder_ = batch.holder_->copy();
  return result;
}

AnyBatch map_tensors(const AnyBatch& batch, c10::function_ref<at::Tensor(const at::Tensor&)> change) {
  AnyBatch result = BatchAccess::copy(batch);
  BatchAccess::walk(result, [&](at::Tensor& tensor) { tensor = change(tensor); }, skip_texts, skip_other);
  return result;
}

void replace_tensors(const AnyBatch& batch, c10::function_ref<at::Tensor(at::Tensor)> change) {
  BatchAccess::walk(batch, [&](at::Tensor& tensor) { tensor = change(std::move(tensor)); }, skip_texts, skip_other);
}

std::vector<std::vector<std::string>*> texts_of(const AnyBatch& batch) {
  std::vector<std::vector<std::string>*> found;
  BatchAccess::walk(batch, skip_tensor, [&](std::vector<std::string>& texts) { found.push_back(&texts); }, skip_other);
  return found;
}

std::optional<std::string> first_non_column(const AnyBatch& batch) {
  std::optional<std::string> name;
  const auto note = [&](const std::type_info& type, std::span<const std::byte>) {
    if (!name && type != typeid(Alternative)) name = type_name(type);
  };
  BatchAccess::walk(batch, skip_tensor, skip_texts, note);
  return name;
}

BatchSize batch_size(const AnyBatch& batch) {
  BatchSize size;
  const auto measure = [&](const at::Tensor& tensor) {
    const std::int64_t rows = tensor.dim() == 0 ? 1 : tensor.size(0);
    if (!size.of_first_tensor) size.of_first_tensor = rows;
    size.tensors_agree = size.tensors_agree && rows == size.of_first_tensor;
  };
  BatchAccess::walk(batch, measure, skip_texts, skip_other);
  return size;
}

}  // namespace detail
}  // namespace fulgur
