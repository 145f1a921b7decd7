// Activations, and their gradients. LibTorch leaves some to MKL, which is slow on AMD's processors, and compiles most
// others only for AVX2.
#define HWY_TARGET_INCLUDE "kernels/simd/activations.cpp"

#include "kernels/simd/elementwise.h"
#include "kernels/simd/entries.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

constexpr float inverse_root_2 = 1 / std::numbers::sqrt2_v<float>;
constexpr float inverse_root_2_pi = inverse_root_2 * std::numbers::inv_sqrtpi_v<float>;

// It is e / (e + 2) for e = exp(2x) - 1, which has no cancellation near zero.
HWY_INLINE Vector tanh(Vector x) {
  const Vector size = hn::Abs(x);
  const auto [n, expm1] = reduce_for_exp(hn::IfThenElse(size > all(10), all(20), size + size));
  const Vector power = hn::MulByFloorPow2(all(1), n);
  const Vector e = hn::MulAdd(power, expm1, power - all(1));
  return hn::CopySignToAbs(e / (e + all(2)), x);
}
HWY_INLINE Vector tanh_backward(Vector grad, Vector y) { return grad * hn::NegMulAdd(y, y, all(1)); }

HWY_INLINE Vector sigmoid(Vector x) { return all(1) / (all(1) + exp(hn::Neg(x))); }
HWY_INLINE Vector sigmoid_backward(Vector grad, Vector y) { return grad * (all(1) - y) * y; }

HWY_INLINE Vector silu(Vector x) { return x / (all(1) + exp(hn::Neg(x))); }
HWY_INLINE Vector silu_backward(Vector grad, Vector x) {
  const Vector gate = sigmoid(x);
  return grad * gate * hn::MulAdd(x, all(1) - gate, all(1));
}

HWY_INLINE Vector relu(Vector x) { return hn::IfThenZeroElse(x < all(0), x); }

bool threshold_backward(Results& results, const Tensor& grad, const Tensor& x, const at::Scalar& threshold) {
  const auto formula = [](Vector g, Vector level) { return hn::IfThenZeroElse(level <= all(0), g); };
  return threshold.equal(0) && elementwise(results, formula, grad, x);
}

/// Highway's functions hold within a range. A vector with any lane outside of it goes to the standard library.
HWY_INLINE Vector unless_outside(float least, float most, Vector x, Vector fast, float (*exact)(float)) {
  if (HWY_LIKELY(hn::AllTrue(floats, hn::And(x >= all(least), x <= all(most))))) return fast;
  std::array<float, lanes> values;
  store(x, values.data());
  std::ranges::transform(values, values.begin(), exact);
  return load(values.data());
}

HWY_INLINE Vector sin(Vector x) { return unless_outside(-1e4F, 1e4F, x, hn::Sin(floats, x), ::sinf); }
HWY_INLINE Vector cos(Vector x) { return unless_outside(-1e4F, 1e4F, x, hn::Cos(floats, x), ::cosf); }
HWY_INLINE Vector log(Vector x) { return unless_outside(1e-37F, 1e37F, x, hn::Log(floats, x), ::logf); }
HWY_INLINE Vector sqrt(Vector x) { return hn::Sqrt(x); }

/// GELU is `x * gate(x)`. This has the gate's value and its slope.
struct Gate {
  Vector value;
  Vector slope;
};

/// The normal distribution, by formula 7.1.26 of Abramowitz and Stegun. It is within 1e-7.
HWY_INLINE Gate normal_gate(Vector x) {
  const Vector t = all(1) / hn::MulAdd(hn::Abs(x), all(0.3275911F * inverse_root_2), all(1));
  Vector series = all(1.061405429F / 2);
  for (const float factor : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F})
    series = hn::MulAdd(series, t, all(factor / 2));
  const Vector bell = exp(all(-0.5F) * x * x);
  const Vector tail = series * t * bell;
  return {hn::IfThenElse(x < all(0), tail, all(1) - tail), bell * all(inverse_root_2_pi)};
}

/// Its approximation `(1 + tanh(u)) / 2`, which is `sigmoid(2 * u)`.
HWY_INLINE Gate tanh_gate(Vector x) {
  constexpr float linear = 4 * inverse_root_2_pi;
  constexpr float cubic = 0.044715F * linear;
  const Vector value = sigmoid(x * hn::MulAdd(x * x, all(cubic), all(linear)));
  return {value, value * (all(1) - value) * hn::MulAdd(x * x, all(3 * cubic), all(linear))};
}

template <Gate (*GateAt)(Vector)>
HWY_INLINE Vector gated(Vector x) {
  return x * GateAt(x).value;
}

template <Gate (*GateAt)(Vector)>
HWY_INLINE Vector gated_backward(Vector grad, Vector x) {
  const Gate gate = GateAt(x);
  return grad * hn::MulAdd(x, gate.slope, gate.value);
}

bool gelu(Results& results, const Tensor& x, std::string_view approximation) {
  if (approximation == "tanh") return unary<gated<tanh_gate>>(results, x);
  // LibTorch leaves this one to oneDNN, which is slow to start and then faster.
  return approximation == "none" && x.numel() < 1 << 16 && unary<gated<normal_gate>>(results, x);
}

bool gelu_backward(Results& results, const Tensor& grad, const Tensor& x, std::string_view approximation) {
  if (approximation == "tanh") return binary<gated_backward<tanh_gate>>(results, grad, x);
  return approximation == "none" && binary<gated_backward<normal_gate>>(results, grad, x);
}

}  // namespace

void add_activations() {
  add_elementwise_override("aten::cos", boxed<unary<cos>>);
  add_elementwise_override("aten::exp", boxed<unary<exp>>);
  add_elementwise_override("aten::gelu", boxed<gelu>);
  add_override("aten::gelu_backward", boxed<gelu_backward>);
  add_elementwise_override("aten::log", boxed<unary<log>>);
  add_elementwise_override("aten::relu", boxed<unary<relu>>);
  add_override("aten::threshold_backward", boxed<threshold_backward>);
  add_elementwise_override("aten::sigmoid", boxed<unary<sigmoid>>);
  add_override("aten::sigmoid_backward", boxed<binary<sigmoid_backward>>);
  add_elementwise_override("aten::silu", boxed<unary<silu>>);
  add_override("aten::silu_backward", boxed<binary<silu_backward>>);
  add_elementwise_override("aten::sin", boxed<unary<sin>>);
  add_elementwise_override("aten::sqrt", boxed<unary<sqrt>>);
  add_elementwise_override("aten::tanh", boxed<unary<tanh>>);
  add_override("aten::tanh_backward", boxed<binary<tanh_backward>>);
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
