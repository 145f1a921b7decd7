// The functions of c.h: handles become trainers here, and exceptions become statuses.

#include <map>
#include <mutex>
#include <thread>

#include <fulgur/c.h>

#include "base/messages.h"
#include "c/solver_trainer.h"
#include "cli/errors.h"

namespace fulgur::detail {
namespace {

/// The trainers that exist. A handle is only ever looked up, so a wrong one does no harm.
class TrainerHandles {
 public:
  fulgur_trainer add(std::unique_ptr<SolverTrainer> trainer) {
    entries_.emplace(next_, Entry{std::move(trainer), std::this_thread::get_id()});
    return next_++;
  }

  SolverTrainer& find(fulgur_trainer handle) const {
    const auto found = entries_.find(handle);
    if (found == entries_.end()) {
      require(handle < first || handle >= next_, "this trainer has been destroyed. Create another.");
      fail("{} is no trainer. Pass one that fulgur_create has made without an error.", handle);
    }
    require(found->second.thread == std::this_thread::get_id(),
            "this trainer was created on another thread. Make all of its calls from that one.");
    return *found->second.trainer;
  }

  void remove(fulgur_trainer handle) { entries_.erase(handle); }

 private:
  struct Entry {
    std::unique_ptr<SolverTrainer> trainer;
    std::thread::id thread;
  };

  /// Far from the small numbers and addresses that a variable may hold by mistake.
  static constexpr fulgur_trainer first = 0x46'55'4C'47'00'00'00'00;

  std::map<fulgur_trainer, Entry> entries_;
  fulgur_trainer next_ = first;
};

thread_local std::string latest_message;

/// Calls take turns, since all trainers share LibTorch's generators.
std::mutex one_call_at_a_time;

/// Never destroyed: a trainer that the host has forgotten must not call MPI after its end.
TrainerHandles& handles() {
  static auto* const all = new TrainerHandles;
  return *all;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only without memory for the message
std::int32_t status_of(std::string_view function, c10::function_ref<void()> code) noexcept {
  const std::scoped_lock lock(one_call_at_a_time);
  const ThreadSettingsScope settings;
  try {
    code();
    return FULGUR_OK;
  } catch (const Interrupted& interruption) {
    latest_message = text("{}: {}", function, interruption.what());
    return FULGUR_INTERRUPTED;
  } catch (const std::exception& error) {
    latest_message = text("{}: {}", function, message_of(error));
  } catch (...) {
    latest_message = text("{}: it has failed for an unknown reason.", function);
  }
  return FULGUR_ERROR;
}

}  // namespace
}  // namespace fulgur::detail

using fulgur::detail::handles;
using fulgur::detail::require;
using fulgur::detail::SolverTrainer;
using fulgur::detail::status_of;

int32_t fulgur_create(fulgur_trainer* trainer, const char* config_path, const int32_t* communicator,
                      const char* ckpt_path) {
  return status_of(__func__, [&] {
    require(trainer != nullptr, "trainer is a null pointer. Pass the address of a fulgur_trainer.");
    *trainer = 0;
    std::optional<fulgur::MpiCommunicator> ranks;
    if (communicator) ranks = fulgur::MpiCommunicator::from_fortran(*communicator);
    *trainer = handles().add(SolverTrainer::create(config_path, ranks, ckpt_path));
  });
}

int32_t fulgur_train(fulgur_trainer trainer, const fulgur_array* inputs, int32_t input_count,
                     const fulgur_array* targets, int32_t target_count) {
  return status_of(__func__, [&] { handles().find(trainer).train({inputs, input_count}, {targets, target_count}); });
}

int32_t fulgur_predict(fulgur_trainer trainer, const fulgur_array* inputs, int32_t input_count,
                       const fulgur_array* outputs, int32_t output_count) {
  return status_of(__func__, [&] { handles().find(trainer).predict({inputs, input_count}, {outputs, output_count}); });
}

int32_t fulgur_progress(fulgur_trainer trainer, int64_t* step, int32_t* done) {
  return status_of(__func__, [&] {
    const SolverTrainer& found = handles().find(trainer);
    if (step) *step = found.step();
    if (done) *done = found.done() ? 1 : 0;
  });
}

int32_t fulgur_log(fulgur_trainer trainer, const char* name, double value) {
  return status_of(__func__, [&] { handles().find(trainer).log(name, value); });
}

int32_t fulgur_metric(fulgur_trainer trainer, const char* name, double* value) {
  return status_of(__func__, [&] {
    require(value != nullptr, "value is a null pointer. Pass the address of a double.");
    *value = handles().find(trainer).metric(name);
  });
}

int32_t fulgur_save(fulgur_trainer trainer, const char* path) {
  return status_of(__func__, [&] { handles().find(trainer).save(path); });
}

int32_t fulgur_destroy(fulgur_trainer trainer) {
  return status_of(__func__, [&] {
    if (trainer == 0) return;
    SolverTrainer& found = handles().find(trainer);
    const fulgur::detail::AtExit gone([&] { handles().remove(trainer); });
    found.finish();
  });
}

const char* fulgur_message() { return fulgur::detail::latest_message.c_str(); }
