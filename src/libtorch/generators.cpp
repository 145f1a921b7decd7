#include "libtorch/generators.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include "base/random.h"
#include "libtorch/overrides.h"

namespace fulgur::detail {
namespace {

constinit thread_local GeneratorScope* innermost = nullptr;

/// The thread that has the process's generator to itself, if any.
std::atomic<std::thread::id> holder;
/// How often a thread has taken it.
std::atomic<std::uint64_t> holdings = 0;

/// The first thread that has drawn without a scope, and whether another has.
std::atomic<std::thread::id> first_to_draw;
std::atomic<bool> several_have_drawn = false;

const at::Generator& process_generator() { return at::detail::getDefaultCPUGenerator(); }

/// A seed that follows from the state of `generator`, and that no earlier call has given.
std::uint64_t unused_seed(const at::Generator& generator) {
  static std::atomic<std::uint64_t> given = 0;
  return derive_seed(draw_bits(copy_of(generator)), ++given);
}

/// What a thread draws from while another holds the process's generator.
struct Spare {
  at::Generator generator = cpu_generator(unused_seed(process_generator()));
  /// The holding in which the program has seeded it.
  std::uint64_t seeded_in = 0;
};

Spare& spare() {
  thread_local Spare own;
  return own;
}

void note_draw() {
  std::thread::id first = first_to_draw;
  if (first == std::thread::id() && first_to_draw.compare_exchange_strong(first, std::this_thread::get_id())) return;
  if (first != std::this_thread::get_id()) several_have_drawn = true;
}

/// Gives an op that would draw from the process's generator the one of its thread.
class Diversion final : public c10::OperatorKernel {
 public:
  Diversion(std::size_t from_end, c10::SafeKernelFunction earlier)
      : from_end_(from_end), earlier_(std::move(earlier)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    c10::IValue& given = (*stack)[stack->size() - from_end_];
    if (given.isNone() || !given.toGenerator().defined()) given = default_cpu_generator();
    earlier_.callBoxed(op, keys, stack);
  }

 private:
  std::size_t from_end_;
  c10::SafeKernelFunction earlier_;
};

// The dispatcher can't change an op safely while a thread is in it, so this doesn't wait for the first Trainer.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const bool are_diverted = [] {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    const auto place = op ? op->schema().argumentIndexWithName("generator") : std::nullopt;
    if (!place || !op->hasKernelForDispatchKey(c10::DispatchKey::CPU)) continue;
    replace_kernel(
        *op, c10::DispatchKey::CPU,
        c10::BoxedKernel::makeFromFunctor(std::make_unique<Diversion>(
            op->schema().arguments().size() - *place, op->getComputedKernelForDispatchKey(c10::DispatchKey::CPU))));
  }
  return true;
}();

}  // namespace

struct GeneratorClaim::Holding : NonCopyable {
  /// Whichever thread is the first gets the process's generator. A later one begins where that did, unless it has a
  /// seed.
  Holding() {
    static std::mutex mutex;
    static auto& at_start = *new at::Generator;
    const std::scoped_lock lock(mutex);
    if (holder.load() == std::thread::id()) {
      at_start = copy_of(process_generator());
      ++holdings;
      holder = std::this_thread::get_id();
    } else {
      generator = spare().seeded_in == holdings ? spare().generator : copy_of(at_start);
    }
  }

  ~Holding() {  // NOLINT(bugprone-exception-escape): seeding doesn't fail
    if (generator != process_generator()) return;
    const std::thread::id first = first_to_draw;
    if (has_rewound && (several_have_drawn || (first != std::thread::id() && first != holder))) {
      const std::uint64_t fresh = unused_seed(generator);
      const std::scoped_lock lock(generator.mutex());
      const std::uint64_t seed = generator.current_seed();
      generator.set_current_seed(fresh);
      relabel_seed(generator, seed);
    }
    holder = std::thread::id();
  }

  static std::weak_ptr<Holding>& of_this_thread() {
    thread_local std::weak_ptr<Holding> own;
    return own;
  }

  at::Generator generator = process_generator();
  bool has_rewound = false;
};

GeneratorClaim::GeneratorClaim() : holding_(Holding::of_this_thread().lock()) {
  if (!holding_ && innermost == nullptr) Holding::of_this_thread() = holding_ = std::make_shared<Holding>();
}

void GeneratorClaim::note_rewind() const {
  if (holding_ && innermost == nullptr) holding_->has_rewound = true;
}

GeneratorScope::GeneratorScope(std::function<at::Generator()> make)
    : make_(std::move(make)), innermost_(innermost, this) {}

at::Generator default_cpu_generator() {
  if (innermost != nullptr) {
    if (!innermost->generator_.defined()) innermost->generator_ = innermost->make_();
    return innermost->generator_;
  }
  note_draw();
  if (const auto own = GeneratorClaim::Holding::of_this_thread().lock()) return own->generator;
  return holder.load() == std::thread::id() ? process_generator() : spare().generator;
}

bool seed_unless_shared(std::uint64_t seed) {
  at::Generator generator = default_cpu_generator();
  if (generator == process_generator()) return false;
  if (innermost == nullptr && generator == spare().generator) spare().seeded_in = holdings;
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(seed);
  return true;
}

at::Generator copy_of(at::Generator generator) {
  const std::scoped_lock lock(generator.mutex());
  return generator.clone();
}

}  // namespace fulgur::detail
