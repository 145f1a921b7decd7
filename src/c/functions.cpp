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

struct Entry {
  std::unique_ptr<SolverTrainer> trainer;
  std::thread::id thread = std::this_thread::get_id();
};

/// Far from the small numbers and addresses that a variable may hold by mistake.
constexpr fulgur_trainer first_handle = 0x46'55'4C'47'00'00'00'00;
fulgur_trainer next_handle = first_handle;

/// Never destroyed: a trainer that the host has forgotten must not call MPI after its end.
std::map<fulgur_trainer, Entry>& trainers() {
  static auto* const all = new std::map<fulgur_trainer, Entry>;
  return *all;
}

/// A handle is only ever looked up, so a wrong one does no harm.
SolverTrainer& trainer_of(fulgur_trainer handle) {
  const auto found = trainers().find(handle);
  if (found == trainers().end()) {
    require(handle < first_handle || handle >= next_handle, "this trainer has been destroyed. Create another.");
    fail("{} is no trainer. Pass one that fulgur_create has made without an error.", handle);
  }
  require(found->second.thread == std::this_thread::get_id(),
          "this trainer was created on another thread. Make all of its calls from that one.");
  return *found->second.trainer;
}

thread_local std::string latest_message;

/// Calls take turns, since all trainers share LibTorch's generators.
std::mutex one_call_at_a_time;

// NOLINTNEXTLINE(bugprone-exception-escape): only without memory for the message
std::int32_t status_of(std::string_view function, c10::function_ref<void()> code) noexcept {
  const std::scoped_lock lock(one_call_at_a_time);
  try {
    with_own_thread_settings(code);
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

using namespace fulgur::detail;

int32_t fulgur_create(fulgur_trainer* trainer, const char* config_path, const int32_t* communicator,
                      const char* ckpt_path) {
  return status_of(__func__, [&] {
    require(trainer != nullptr, "trainer is a null pointer. Pass the address of a fulgur_trainer.");
    *trainer = 0;
    std::optional<fulgur::MpiCommunicator> ranks;
    if (communicator) ranks = fulgur::MpiCommunicator::from_fortran(*communicator);
    trainers().emplace(next_handle, Entry{SolverTrainer::create(config_path, ranks, ckpt_path)});
    *trainer = next_handle++;
  });
}

int32_t fulgur_train(fulgur_trainer trainer, const fulgur_array* inputs, int32_t input_count,
                     const fulgur_array* targets, int32_t target_count) {
  return status_of(__func__, [&] { trainer_of(trainer).train({inputs, input_count}, {targets, target_count}); });
}

int32_t fulgur_predict(fulgur_trainer trainer, const fulgur_array* inputs, int32_t input_count,
                       const fulgur_array* outputs, int32_t output_count) {
  return status_of(__func__, [&] { trainer_of(trainer).predict({inputs, input_count}, {outputs, output_count}); });
}

int32_t fulgur_progress(fulgur_trainer trainer, int64_t* step, int32_t* done) {
  return status_of(__func__, [&] {
    const SolverTrainer& found = trainer_of(trainer);
    if (step) *step = found.step();
    if (done) *done = found.done() ? 1 : 0;
  });
}

int32_t fulgur_log(fulgur_trainer trainer, const char* name, double value) {
  return status_of(__func__, [&] { trainer_of(trainer).log(name, value); });
}

int32_t fulgur_metric(fulgur_trainer trainer, const char* name, double* value) {
  return status_of(__func__, [&] {
    require(value != nullptr, "value is a null pointer. Pass the address of a double.");
    *value = trainer_of(trainer).metric(name);
  });
}

int32_t fulgur_save(fulgur_trainer trainer, const char* path) {
  return status_of(__func__, [&] { trainer_of(trainer).save(path); });
}

int32_t fulgur_destroy(fulgur_trainer trainer) {
  return status_of(__func__, [&] {
    if (trainer == 0) return;
    SolverTrainer& found = trainer_of(trainer);
    const AtExit gone([&] { trainers().erase(trainer); });
    found.finish();
  });
}

const char* fulgur_message() { return latest_message.c_str(); }
