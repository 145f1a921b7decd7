#include "launch/mpi_mailbox.h"

#include <algorithm>

#include "base/clock.h"
#include "base/messages.h"

namespace fulgur::detail {
namespace {

/// In seconds: between two looks of a rank that isn't waiting for a message, for the real cause of a silence to turn
/// up, and before rank 0 says that it waits to start. Each further rank stays silent for as long again.
constexpr double time_between_mpi_looks = 0.05;
constexpr double time_for_a_cause = 1;
constexpr double time_before_hint = 10;

std::shared_ptr<MpiLink> open_within(const MpiCommunicator& communicator, double timeout) {
  constexpr std::string_view remedy =
      "All of its ranks must construct the Trainer. If only some train, give them their own with MPI_Comm_split.";
  bool has_hinted = false;
  return MpiLink::open(communicator, [&, began = now()](int rank) {
    const double waited = now() - began;
    require(waited < timeout, "Trainer: some ranks of the communicator haven't come within the rank_timeout. {}",
            remedy);
    if (waited > time_before_hint * (rank + 1) && !std::exchange(has_hinted, true))
      report(MessageLevel::Info, text("rank {} is waiting for other ranks of the communicator. {}", rank, remedy));
  });
}

}  // namespace

void fail_as_guest(const std::string& verdict) { fail("Trainer: the ranks can't go on, because {}", verdict); }

MpiMailbox::MpiMailbox(const MpiCommunicator& communicator, double timeout)
    : timeout_(timeout), link_(open_within(communicator, timeout)) {}

void MpiMailbox::enter() {
  if (const auto cause = known_verdict()) fail_as_guest(*cause);
  // Without a verdict, only MPI_Finalize leaves.
  if (!is_own_thread() || link_->has_left()) MpiLibrary::loaded().check_callable();
  thread_ = std::this_thread::get_id();
}

void MpiMailbox::send(int peer, int tag, std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  enter();
  link_->send(peer, tag, bytes, std::move(owner));
}

MpiLink::Message MpiMailbox::receive(int peer, int tag, std::size_t size) {
  std::optional<MpiLink::Message> message;
  wait_until([&] { return (message = link_->take(peer, [](int any) { return any != note_tag; })).has_value(); }, peer);
  if (message->tag != tag || message->size != size) {
    fail_as_guest(
        decide(text("ranks {} and {} are out of step. Give all ranks the same options and callbacks, and make "
                    "collective calls on all of them, in one order.",
                    std::min(peer, link_->rank()), std::max(peer, link_->rank()))));
  }
  return *std::move(message);
}

void MpiMailbox::flush() {
  wait_until([&] { return link_->all_sent(); });
}

void MpiMailbox::send_note(const std::string& note) {
  enter();
  for (int peer = 0; peer < link_->size(); ++peer) {
    if (peer != link_->rank()) link_->send(peer, note_tag, note);
  }
}

std::vector<std::string> MpiMailbox::take_notes() {
  std::vector<std::string> notes;
  for (int peer = 0; peer < link_->size(); ++peer) {
    while (const auto message = link_->take(peer, [](int tag) { return tag == note_tag; }))
      notes.push_back(message->text());
  }
  return notes;
}

void MpiMailbox::wait_until(const std::function<bool()>& done, std::optional<int> awaited) {
  enter();
  if (done()) return;
  poll_until([&, deadline = now() + timeout_] {
    look();
    if (const auto cause = known_verdict()) fail_as_guest(*cause);
    if (done()) return true;
    if (awaited && has_left(*awaited)) {
      fail_as_guest(
          decide(text("rank {} has destroyed its Trainer or called MPI_Finalize. Make the same calls on all "
                      "ranks.",
                      *awaited)));
    }
    if (now() < deadline) return false;
    fail_as_guest(
        decide(text("{} didn't answer within the rank_timeout of {} s. If that much waiting is normal, raise "
                    "it.",
                    awaited ? text("rank {}", *awaited) : "a rank", timeout_)));
  });
}

// A failed rank's farewell is its number of calls, a space and the cause.
void MpiMailbox::look() {
  looked_at_ = now();
  link_->progress();
  for (const std::string& farewell : link_->take_farewells()) {
    const std::size_t space = farewell.find(' ');
    if (const auto calls = parse_number<std::int64_t>(farewell.substr(0, space)))
      failures_.emplace(*calls, farewell.substr(space + 1));
  }
  if (!failures_.empty() && failures_.begin()->first <= calls_) decide(failures_.begin()->second);
}

std::optional<std::string> MpiMailbox::known_verdict() {
  const std::scoped_lock lock(mutex_);
  return verdict_;
}

std::optional<std::string> MpiMailbox::verdict() {
  if (is_own_thread() && !link_->has_left() && now() - looked_at_ > time_between_mpi_looks) look();
  return known_verdict();
}

std::string MpiMailbox::decide(const std::string& cause) {
  std::unique_lock lock(mutex_);
  if (!verdict_) verdict_ = cause;
  std::string first = *verdict_;
  lock.unlock();
  if (!link_->has_left() && MpiLibrary::loaded().may_be_called())
    clean_up("telling the other ranks", [&] { link_->leave(text("{} {}", calls_, first)); });
  return first;
}

std::string MpiMailbox::report_failure(const std::string& how) {
  return decide(text("rank {} {}", link_->rank(), how));
}

std::string MpiMailbox::report_silence(const std::string& symptom) {
  poll_until([this, deadline = now() + time_for_a_cause] { return verdict() || now() > deadline; });
  return decide(text("a rank doesn't answer: {}", symptom));
}

}  // namespace fulgur::detail
