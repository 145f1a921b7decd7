#pragma once

#include <array>
#include <cstdint>

#include <ATen/CPUGeneratorImpl.h>
#include <c10/util/FunctionRef.h>

namespace fulgur::detail {

/// A new one.
inline at::Generator cpu_generator(std::uint64_t seed = c10::default_rng_seed_val) {
  return at::detail::createCPUGenerator(seed);
}

/// The one that ops draw from unless they are given another.
inline const at::Generator& default_cpu_generator() { return at::detail::getDefaultCPUGenerator(); }

/// The rest take a generator of the CPU, whose mutex the caller holds.
inline std::uint64_t draw_bits(const at::Generator& generator) {
  return generator.get<at::CPUGeneratorImpl>()->random64();
}

/// The state of its Mersenne Twister.
struct Twister {
  static constexpr std::int64_t size = at::MERSENNE_STATE_N;

  std::array<std::uint32_t, size> words;
  /// Those from here on are yet to be drawn.
  std::int64_t next;
};

/// Lets `change` change that.
inline void with_twister(const at::Generator& generator, c10::function_ref<void(Twister&)> change) {
  at::CPUGeneratorImpl& cpu = *generator.get<at::CPUGeneratorImpl>();
  at::mt19937 engine = cpu.engine();
  at::mt19937_data_pod state = engine.data();
  Twister twister{state.state_, Twister::size + 1 - state.left_};
  change(twister);
  state.state_ = twister.words;
  state.next_ = static_cast<std::uint32_t>(twister.next);
  state.left_ = static_cast<int>(Twister::size + 1 - twister.next);
  engine.set_data(state);
  cpu.set_engine(engine);
}

/// Has it say that `seed` is its seed, and changes nothing that it draws.
inline void relabel_seed(const at::Generator& generator, std::uint64_t seed) {
  at::CPUGeneratorImpl& cpu = *generator.get<at::CPUGeneratorImpl>();
  at::mt19937 engine = cpu.engine();
  at::mt19937_data_pod state = engine.data();
  state.seed_ = seed;
  engine.set_data(state);
  cpu.set_engine(engine);
}

}  // namespace fulgur::detail
