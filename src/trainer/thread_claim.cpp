#include "trainer/thread_claim.h"

#include <mutex>
#include <vector>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

struct Calls {
  std::mutex mutex;
  std::vector<const ListedCall*> all;
};

/// Never destroyed: a `Training` may be a static object.
Calls& calls() {
  static auto* const under_way = new Calls;
  return *under_way;
}

}  // namespace

TrainersThread::Claim::Claim(TrainersThread& thread, std::string_view call) : thread_(thread) {
  std::thread::id owner;
  require(
      thread.owner_.compare_exchange_strong(owner, std::this_thread::get_id()) || owner == std::this_thread::get_id(),
      "Trainer: {} was called while another thread is running this Trainer. From here, use interrupt(), "
      "global_step(), or a ModelSnapshots to predict with.",
      call);
  ++thread.claims_;
}

TrainersThread::Claim::~Claim() {
  if (--thread_.claims_ == 0) thread_.owner_ = std::thread::id();
}

bool changes_process_flags(const TrainerOptions& options) {
  const Precision precision = options.precision;
  return options.benchmark || options.deterministic || options.detect_anomaly || precision == Precision::True64 ||
         precision == Precision::True16 || precision == Precision::TrueBf16;
}

ListedCall::ListedCall(const TrainerState& trainer, const ModuleBase& module) : trainer_(trainer), module_(module) {
  const std::scoped_lock lock(calls().mutex);
  for (const ListedCall* other : calls().all) {
    // The calls of solvers never overlap, and each leaves the process as it has found it.
    if (other->thread_ == thread_ || (trainer.serves_solver && other->trainer_.serves_solver)) continue;
    require(&other->module_ != &module,
            "Trainer: a Trainer on another thread is running this module. Use a copy, as from a ModelSnapshots.");
    require(!changes_process_flags(trainer.options) && !changes_process_flags(other->trainer_.options),
            "Trainer: another thread is running a Trainer, and one of the two sets benchmark, deterministic, "
            "detect_anomaly or a true precision other than 32, which LibTorch has once for all threads. Leave those "
            "unset, or run both on one thread.");
    require(trainer.hardware.device().is_cpu(),
            "Trainer: another thread is running a Trainer, so this one can't have a GPU's random numbers to itself. "
            "Start this one first, or run both on one thread.");
  }
  calls().all.push_back(this);
}

ListedCall::~ListedCall() {
  const std::scoped_lock lock(calls().mutex);
  std::erase(calls().all, this);
}

}  // namespace fulgur::detail
