#include "distributed/mpi_store.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/messages.h"
#include "launch/mpi_mailbox.h"

namespace fulgur::detail {

void MpiStore::serve_until(const std::function<bool()>& done) {
  MpiMailbox& mailbox = *mailbox_;
  mailbox.wait_until([&] {
    const bool is_done = done();  // First, so that all that was set until then is sent.
    exchange_notes();
    return is_done && mailbox.link().all_sent();
  });
}

void MpiStore::exchange_notes() {
  std::unique_lock lock(mutex_);
  const std::vector<std::string> unsent = std::exchange(unsent_, {});
  for (const std::string& note : mailbox_->take_notes()) {
    const auto end_of_key = std::ranges::find(note, '\0');
    values_[std::string(note.begin(), end_of_key)].assign(end_of_key + 1, note.end());
    changed_.notify_all();
  }
  lock.unlock();
  for (const std::string& note : unsent) mailbox_->send_note(note);
}

void MpiStore::close() {
  const std::scoped_lock lock(mutex_);
  mailbox_ = nullptr;
  changed_.notify_all();
}

bool MpiStore::is_on_own_thread() {
  const std::scoped_lock lock(mutex_);
  return mailbox_ != nullptr && mailbox_->is_own_thread();
}

void MpiStore::set(const std::string& key, const Bytes& value) {
  {
    const std::scoped_lock lock(mutex_);
    values_[key] = value;
    unsent_.push_back(key + '\0' + std::string(value.begin(), value.end()));
    changed_.notify_all();
  }
  if (is_on_own_thread()) serve_until([] { return true; });
}

MpiStore::Bytes MpiStore::get(const std::string& key) {
  wait({key});
  const std::scoped_lock lock(mutex_);
  return values_.at(key);
}

std::int64_t MpiStore::add(const std::string& key, std::int64_t /*value*/) {
  fail("Trainer: NCCL's set-up counts the ranks at {:?}, which it can't through MPI. Unset TORCH_NCCL's variables.",
       key);
}

bool MpiStore::deleteKey(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  return values_.erase(key) > 0;
}

bool MpiStore::has(const Keys& keys) const {
  return std::ranges::all_of(keys, [&](const std::string& key) { return values_.contains(key); });
}

bool MpiStore::check(const Keys& keys) {
  const std::scoped_lock lock(mutex_);
  return has(keys);
}

std::int64_t MpiStore::getNumKeys() {
  const std::scoped_lock lock(mutex_);
  return std::ssize(values_);
}

void MpiStore::wait(const Keys& keys, const std::chrono::milliseconds& timeout) {
  if (is_on_own_thread()) return serve_until([&] { return check(keys); });
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout == kNoTimeout ? timeout_ : timeout, [&] { return has(keys) || mailbox_ == nullptr; });
  require(has(keys), "Trainer: no rank has sent {} for NCCL's set-up.", keys);
}

}  // namespace fulgur::detail
