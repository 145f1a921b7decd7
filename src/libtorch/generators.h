#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>

#include <ATen/CPUGeneratorImpl.h>
#include <c10/util/FunctionRef.h>

#include "base/scope.h"

namespace fulgur::detail {

/// A new one.
inline at::Generator cpu_generator(std::uint64_t seed = c10::default_rng_seed_val) {
  return at::detail::createCPUGenerator(seed);
}

at::Generator copy_of(at::Generator generator);

/// The one that this thread's ops draw from unless they are given another: the process's, but for the two classes
/// below.
at::Generator default_cpu_generator();
/// Seeds that one and returns true, unless it is the process's.
bool seed_unless_shared(std::uint64_t seed);

/// For code that sets the generator back to earlier states. While one lives, this thread shares its generator with no
/// other: it keeps the process's if it is the first, and each other thread then gets one of its own.
class GeneratorClaim {
 public:
  GeneratorClaim();

  /// The generator gets a state from before the claim. Since other threads may have had the numbers that follow, it
  /// will go on with others once the claim has ended.
  void note_rewind() const;

 private:
  friend at::Generator default_cpu_generator();
  struct Holding;

  /// Null within a `GeneratorScope`.
  std::shared_ptr<Holding> holding_;
};

/// While it lives, this thread draws from what `make` gives, which is asked at the first draw.
class GeneratorScope {
 public:
  explicit GeneratorScope(std::function<at::Generator()> make);

 private:
  friend at::Generator default_cpu_generator();

  std::function<at::Generator()> make_;
  at::Generator generator_;
  ScopedValue<GeneratorScope*> innermost_;
};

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
