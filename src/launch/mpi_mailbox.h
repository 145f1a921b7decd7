#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <thread>

#include "base/scope.h"
#include "launch/mpi_link.h"
#include "launch/supervisor.h"

namespace fulgur::detail {

/// Waits for messages on an `MpiLink`, and throws instead once any rank has failed. A rank that fails says farewell
/// with the cause.
///
/// It has no thread of its own, since the program may not allow that one to call MPI. So a rank learns of a failure
/// only within Fulgur's calls, where it looks whenever it waits.
class MpiMailbox final : public Supervisor, private NonCopyable {
 public:
  /// Tags below this one are the caller's.
  static constexpr int note_tag = MpiLink::last_tag;

  /// Collective. `timeout` is the most seconds to wait for another rank, here and later.
  MpiMailbox(const MpiCommunicator& communicator, double timeout);
  ~MpiMailbox() override { link_->release(); }

  MpiLink& link() { return *link_; }

  /// Makes this the thread that calls MPI. Throws if it may not, or if the ranks can't go on.
  void enter();
  bool is_own_thread() const { return thread_ == std::this_thread::get_id(); }

  void send(int peer, int tag, std::span<const std::byte> bytes, std::shared_ptr<const void> owner);
  /// The next message of `peer`. Throws unless it has this tag and size.
  MpiLink::Message receive(int peer, int tag, std::size_t size);
  /// Returns once the bytes that were sent may be changed.
  void flush();

  /// Sends a text that is outside the order of the other messages, to all other ranks.
  void send_note(const std::string& note);
  std::vector<std::string> take_notes();

  /// Looks for messages until `done`.
  void wait_until(const std::function<bool()>& done, std::optional<int> awaited = std::nullopt);

  /// Whether `peer` has stopped using the communicator. Only for the thread that calls MPI.
  bool has_left(int peer) const { return link_->farewell_of(peer).has_value(); }

  /// All ranks have reached the end of one of the Trainer's calls. A failure counts only from the call in which it
  /// happened, so that all ranks throw from the same one.
  void end_call() { ++calls_; }

  std::optional<std::string> verdict() override;
  std::string report_failure(const std::string& how) override;
  std::string report_silence(const std::string& symptom) override;

 private:
  void look();
  std::optional<std::string> known_verdict();
  std::string decide(const std::string& cause);

  double timeout_;
  std::shared_ptr<MpiLink> link_;
  std::atomic<std::thread::id> thread_ = std::this_thread::get_id();
  double looked_at_ = 0;
  std::int64_t calls_ = 0;
  /// The other ranks' failures, by the number of calls that they had ended.
  std::map<std::int64_t, std::string> failures_;

  std::mutex mutex_;
  std::optional<std::string> verdict_;
};

/// What each rank throws for a verdict.
[[noreturn]] void fail_as_guest(const std::string& verdict);

}  // namespace fulgur::detail
