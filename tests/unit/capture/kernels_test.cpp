#include "capture/kernels.h"

#include <rapidcheck.h>

#include "capture/matmul.h"
#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

detail::Kernel kernel_for(const char* name, const std::vector<c10::IValue>& operands) {
  return detail::kernel_for(c10::Dispatcher::singleton().findSchemaOrThrow(name, ""), operands);
}

bool has_avx512() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

bool have_same_bits(const Tensor& one, const Tensor& other) {
  return one.view(torch::kInt).equal(other.view(torch::kInt));
}

TEST(CaptureKernels, GateLikeLibTorchAlsoForNaNAndNegativeZero) {
  const Tensor levels = torch::tensor({-1.0F, -0.0F, 0.0F, 1e-42F, 2.0F, NAN, -INFINITY}).repeat(13);
  const Tensor gradient = levels.roll(3);
  const Tensor result = torch::empty_like(levels);
  kernel_for("aten::relu", {levels, result})();
  EXPECT_TRUE(have_same_bits(result.nan_to_num(7), levels.relu().nan_to_num(7)));
  kernel_for("aten::threshold_backward", {gradient, levels, 0, result})();
  EXPECT_TRUE(have_same_bits(result, torch::threshold_backward(gradient, levels, 0)));
}

TEST(CaptureKernels, MultiplyRightAndAreTakenOnlyWithLibTorchsBits) {
  const auto pick = [](int from, int to) { return *rc::gen::resize(100, rc::gen::inRange(from, to + 1)); };
  const auto matrix = [&](std::int64_t rows, std::int64_t columns) {
    return pick(0, 1) == 0 ? torch::randn({rows, columns + 3}).narrow(1, 1, columns)
                           : torch::randn({columns, rows}).t();
  };
  torch::manual_seed(1);
  EXPECT_TRUE(rc::check([&] {
    const Tensor left = matrix(pick(1, 20), pick(1, 420));
    const Tensor right = matrix(left.size(1), std::int64_t{16} * pick(1, 6));
    const Tensor bias = torch::randn({right.size(1)});
    const Tensor result = torch::zeros({left.size(0), right.size(1)});
    const Tensor expected = torch::addmm(bias, left, right);
    const auto plain = [](const Tensor& one) {
      return detail::Matrix{one.data_ptr<float>(), one.stride(0), one.stride(1)};
    };
    const detail::MatmulShape shape{left.size(0), right.size(1), left.size(1), pick(1, 512)};
    const detail::Kernel kernel = kernel_for("aten::addmm", {bias, left, right, 1, 1, result});
    RC_ASSERT(detail::can_matmul(shape, plain(right)) == has_avx512());
    if (!has_avx512()) {
      RC_ASSERT(!kernel);
      return;
    }
    detail::matmul(shape, plain(left), plain(right), bias.data_ptr<float>(), result.data_ptr<float>());
    RC_ASSERT(result.allclose(expected, 1e-4, 1e-3));
    if (!kernel) return;
    kernel();
    RC_ASSERT(have_same_bits(result, expected));
  }));
}

}  // namespace
}  // namespace fulgur::test
