#pragma once

#include <cstdint>

#include <ATen/CPUGeneratorImpl.h>

namespace fulgur::detail {

/// A new one.
inline at::Generator cpu_generator(std::uint64_t seed = c10::default_rng_seed_val) {
  return at::detail::createCPUGenerator(seed);
}

/// These two take a generator of the CPU, whose mutex the caller holds.
inline std::uint64_t draw_bits(const at::Generator& generator) {
  return generator.get<at::CPUGeneratorImpl>()->random64();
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
