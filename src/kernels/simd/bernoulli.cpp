// The masks of dropout. LibTorch draws two words of its Mersenne Twister for each element, one call at a time, and
// keeps the element if their last 53 bits, as a fraction, are below p. This gives the very same, a vector at a time.
#include <cmath>
#include <mutex>

#include "libtorch/dispatcher.h"
#include "libtorch/generators.h"

#define HWY_TARGET_INCLUDE "kernels/simd/bernoulli.cpp"
#include "kernels/simd/entries.h"
#include "kernels/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToUnsigned<decltype(floats)> words;
using Words = hn::Vec<decltype(words)>;

HWY_INLINE Words word(std::uint32_t value) { return hn::Set(words, value); }

/// Gives all words their next values. Each needs the old value of its neighbour, and the latest of one far away.
void twist(Twister& twister) {
  constexpr Index far = 397;
  std::uint32_t* const state = twister.words.data();
  const auto advance = [&](Index begin, Index end, Index to_neighbour, Index to_far) {
    for_vectors(begin, end, [&](Index i, auto part) {
      const Words neighbour = load_as(words, state + i + to_neighbour, part);
      const Words mixed = hn::BitwiseIfThenElse(word(1U << 31U), load_as(words, state + i, part), neighbour);
      const Words if_odd = hn::IfThenElseZero(hn::TestBit(neighbour, word(1)), word(0x9908b0df));
      store_as(words, load_as(words, state + i + to_far, part) ^ hn::ShiftRight<1>(mixed) ^ if_odd, state + i, part);
    });
  };
  advance(0, Twister::size - far, 1, far);
  advance(Twister::size - far, Twister::size - 1, 1, far - Twister::size);
  advance(Twister::size - 1, Twister::size, 1 - Twister::size, far - Twister::size);
  twister.next = 0;
}

void draw(Twister& twister, std::uint32_t* drawn, Index count) {
  while (count > 0) {
    if (twister.next == Twister::size) twist(twister);
    const std::uint32_t* const state = &twister.words[twister.next];
    const Index taken = std::min(count, Twister::size - twister.next);
    for_vectors(0, taken, [&](Index i, auto part) {
      Words bits = load_as(words, state + i, part);
      bits ^= hn::ShiftRight<11>(bits);
      bits ^= hn::ShiftLeft<7>(bits) & word(0x9d2c5680);
      bits ^= hn::ShiftLeft<15>(bits) & word(0xefc60000);
      store_as(words, bits ^ hn::ShiftRight<18>(bits), drawn + i, part);
    });
    twister.next += taken;
    drawn += taken;
    count -= taken;
  }
}

template <class T>
void fill(T* mask, Index count, double p, Twister& twister) {
  constexpr Index block = 1024;
  const auto limit = static_cast<std::uint64_t>(std::ceil(std::ldexp(p, 53)));
  const Words high_limit = word(static_cast<std::uint32_t>(limit >> 32U));
  const Words low_limit = word(static_cast<std::uint32_t>(limit));
  alignas(Words) std::array<std::uint32_t, 2 * block> drawn{};
  for (Index begin = 0; begin < count; begin += block) {
    const Index length = std::min(block, count - begin);
    draw(twister, drawn.data(), 2 * length);
    for_vectors(0, length, [&](Index i, auto part) {
      Words high;
      Words low;
      hn::LoadInterleaved2(words, &drawn[2 * i], high, low);
      high &= word((1U << 21U) - 1);
      const auto is_kept = hn::Or(high < high_limit, hn::And(high == high_limit, low < low_limit));
      store(hn::IfThenElseZero(hn::RebindMask(floats, is_kept), all(1)), mask + begin + i, part);
    });
  }
}

void fill(const Tensor& mask, double p, const at::Generator& generator) {
  if (mask.scalar_type() == at::kBool) {
    const Tensor numbers = at::empty_like(mask, at::kBFloat16);
    fill(numbers, p, generator);
    mask.copy_(numbers);
    return;
  }
  const std::scoped_lock lock(at::Generator(generator).mutex());
  with_twister(generator, [&](Twister& twister) {
    with_type_of(mask, [&]<class T>() { fill(writing<T>(mask), mask.numel(), p, twister); });
  });
}

/// Some builds of LibTorch draw with MKL instead, and their masks are left to them.
bool draws_as_libtorch() {
  const BelowAutograd plainly;
  const OverrideScope libtorchs(false);
  const Tensor mask = at::empty({100}, at::kFloat);
  fill(mask, 0.5, cpu_generator());
  return mask.equal(at::empty_like(mask).bernoulli_(0.5, cpu_generator()));
}

bool bernoulli(Results& results, const Tensor& mask, double p, const std::optional<at::Generator>& given) {
  const at::Generator generator = given && given->defined() ? *given : default_cpu_generator();
  // For few elements, copying the generator's state takes longer than drawing.
  const bool is_right = p >= 0 && p <= 1 && generator.device().is_cpu();
  const bool has_type = have_tuned_type(mask) || mask.scalar_type() == at::kBool;
  if (mask.numel() < 100 || !is_right || !has_type || !mask.is_non_overlapping_and_dense()) return false;
  fill(mask, p, generator);
  results.add_ready(mask);
  return true;
}

}  // namespace

void add_bernoulli() {
  if (draws_as_libtorch()) add_override("aten::bernoulli_.float", boxed<bernoulli>);
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
