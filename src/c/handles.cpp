#include "c/handles.h"

#include <map>
#include <shared_mutex>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

/// Far from the small numbers and addresses that a variable may hold by mistake.
constexpr fulgur_trainer first_handle = 0x46'55'4C'47'00'00'00'00;

/// A reader takes the lock of its thread, and a writer all of them.
struct Table {
  struct alignas(128) Lock {
    std::shared_mutex mutex;
  };

  /// Never destroyed: a trainer that the host has forgotten must not call MPI after its end.
  static Table& get() {
    static auto* const table = new Table;
    return *table;
  }

  std::shared_lock<std::shared_mutex> read() {
    static std::atomic<std::size_t> threads = 0;
    thread_local const std::size_t own = threads++;
    return std::shared_lock(locks[own % locks.size()].mutex);
  }

  std::vector<std::unique_lock<std::shared_mutex>> write() {
    std::vector<std::unique_lock<std::shared_mutex>> all;
    all.reserve(locks.size());
    for (Lock& lock : locks) all.emplace_back(lock.mutex);
    return all;
  }

  const Handled& at(fulgur_trainer handle) const {
    if (const auto found = objects.find(handle); found != objects.end()) return found->second;
    require(handle < first_handle || handle >= next, "this handle has been destroyed. Create or load another.");
    fail("{} is no trainer or model. Pass one that fulgur_create or fulgur_load has made without an error.", handle);
  }

  std::array<Lock, 48> locks;
  std::map<fulgur_trainer, Handled> objects;
  fulgur_trainer next = first_handle;
};

}  // namespace

fulgur_trainer add_handle(Handled object) {
  Table& table = Table::get();
  const auto alone = table.write();
  table.objects.emplace(table.next, std::move(object));
  return table.next++;
}

void remove_handle(fulgur_trainer handle) {
  Table& table = Table::get();
  const auto alone = table.write();
  table.objects.erase(handle);
}

Handled look_up(fulgur_trainer handle) {
  const auto reading = Table::get().read();
  return Table::get().at(handle);
}

void with_handle(fulgur_trainer handle, c10::function_ref<void(ServedModel&)> if_model,
                 c10::function_ref<void(SolverTrainer&)> if_trainer) {
  auto reading = Table::get().read();
  const Handled& found = Table::get().at(handle);
  if (found.model) return if_model(*found.model);
  // A trainer may keep the caller waiting for as long as its ranks take.
  const std::shared_ptr<SolverTrainer> trainer = found.trainer;
  reading.unlock();
  if_trainer(*trainer);
}

}  // namespace fulgur::detail
