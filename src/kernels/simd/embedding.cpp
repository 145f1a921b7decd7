// The gradient of an embedding. LibTorch calls an op for each index.
#define HWY_TARGET_INCLUDE "kernels/simd/embedding.cpp"

#include "kernels/simd/entries.h"
#include "kernels/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

bool embedding_backward(Results& results, const Tensor& grad, const Tensor& indices, Index rows, Index padding,
                        bool scales_by_frequency) {
  if (!have_tuned_type(grad) || indices.scalar_type() != at::kLong || scales_by_frequency || grad.dim() == 0 ||
      grad.numel() != indices.numel() * grad.size(-1))
    return false;
  const Tensor dense_indices = indices.contiguous();
  const std::span places(reading<Index>(dense_indices), indices.numel());
  if (std::ranges::any_of(places, [&](Index place) { return place < 0 || place >= rows; })) return false;
  const Index width = grad.size(-1);
  const Tensor dense_grad = grad.contiguous();
  const Tensor result = results.add({rows, width}, grad.scalar_type());
  if (!results.fit()) return false;
  with_type_of(grad, [&]<class T>() {
    const T* const added = reading<T>(dense_grad);
    T* const sums = writing<T>(result);
    // Each thread has rows of its own, so the order of the sums is that of the indices.
    parallel_for(rows, divide_up(elements_for_a_thread, width), [&](Index begin, Index end) {
      std::memset(static_cast<void*>(sums + begin * width), 0, (end - begin) * width * sizeof(T));
      for (Index next = 0; next < std::ssize(places); ++next) {
        if (next + 16 < std::ssize(places)) hwy::Prefetch(sums + places[next + 16] * width);
        if (places[next] < begin || places[next] >= end || places[next] == padding) continue;
        T* const sum = sums + places[next] * width;
        for_vectors(0, width, [&](Index i, auto part) {
          store(load(sum + i, part) + load(added + next * width + i, part), sum + i, part);
        });
      }
    });
  });
  return true;
}

}  // namespace

void add_embedding() { add_override("aten::embedding_dense_backward", boxed<embedding_backward>); }

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
