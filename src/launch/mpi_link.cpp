#include "launch/mpi_link.h"

#include <algorithm>
#include <mutex>
#include <thread>

#include "base/clock.h"
#include "base/messages.h"

namespace fulgur::detail {
namespace {

/// The largest tag that every MPI allows.
constexpr int farewell_tag = MpiLink::last_tag + 1;
constexpr double seconds_before_sleeping = 1e-3;
constexpr double seconds_to_send_farewell = 1;

struct OpenLinks {
  /// Held for each use of MPI, since one thread may close the links that another has released.
  std::recursive_mutex mutex;
  std::list<std::shared_ptr<MpiLink>> all;
};

/// Never destroyed, because a program may call `MPI_Finalize` from the destructor of a static object.
OpenLinks& open_links() {
  static auto* const links = new OpenLinks;
  return *links;
}

}  // namespace

void poll_until(const std::function<bool()>& done) {
  for (const double began = now(); !done();) {
    if (const double waited = now() - began; waited < seconds_before_sleeping) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::duration<double>(std::min(waited / 20, 1e-3)));
    }
  }
}

std::shared_ptr<MpiLink> MpiLink::open(const MpiCommunicator& communicator,
                                       const std::function<void(int)>& while_waiting) {
  const MpiLibrary& mpi = MpiLibrary::loaded();
  const std::shared_ptr<MpiLink> link(new MpiLink(mpi));
  link->duplicate(mpi.handle_of(communicator), while_waiting);
  link->find_node();
  link->farewells_.resize(link->size_);

  const std::scoped_lock lock(open_links().mutex);
  static std::once_flag once;
  std::call_once(once, close_all_in_finalize, mpi);
  close_released();
  return open_links().all.emplace_back(link);
}

void MpiLink::duplicate(MpiLibrary::Handle original, const std::function<void(int)>& while_waiting) {
  std::unique_lock lock(open_links().mutex);
  check_mpi(mpi_.comm_rank(original, &rank_), "MPI_Comm_rank");
  check_mpi(mpi_.comm_size(original, &size_), "MPI_Comm_size");
  // If this rank gives up, MPI may still write the result later.
  auto result = std::make_unique<MpiLibrary::Handle>();
  MpiLibrary::Handle request = 0;
  check_mpi(mpi_.comm_idup(original, result.get(), &request), "MPI_Comm_idup");
  lock.unlock();
  try {
    poll_until([&] {
      while_waiting(rank_);
      return is_done(request);
    });
  } catch (...) {
    std::ignore = result.release();
    throw;
  }
  communicator_ = *result;
  check_mpi(mpi_.comm_set_errhandler(communicator_, mpi_.constants.errors_return), "MPI_Comm_set_errhandler");
}

void MpiLink::find_node() {
  MpiLibrary::Handle node = 0;
  check_mpi(
      mpi_.comm_split_type(communicator_, mpi_.constants.comm_type_shared, rank_, mpi_.constants.info_null, &node),
      "MPI_Comm_split_type");
  check_mpi(mpi_.comm_rank(node, &local_rank_), "MPI_Comm_rank");
  check_mpi(mpi_.comm_size(node, &local_size_), "MPI_Comm_size");
  check_mpi(mpi_.comm_free(&node), "MPI_Comm_free");
}

bool MpiLink::is_done(MpiLibrary::Handle& request) const {
  const std::scoped_lock lock(open_links().mutex);
  int done = 0;
  MpiLibrary::Status status{};
  check_mpi(mpi_.test(&request, &done, &status), "MPI_Test");
  return done != 0;
}

void MpiLink::send(int peer, int tag, std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  const std::scoped_lock lock(open_links().mutex);
  MpiLibrary::Handle request = 0;
  check_mpi(
      mpi_.isend(bytes.data(), static_cast<int>(bytes.size()), mpi_.constants.byte, peer, tag, communicator_, &request),
      "MPI_Isend");
  sends_.push_back({request, std::move(owner), tag == farewell_tag});
}

void MpiLink::send(int peer, int tag, std::string text) {
  const auto owner = std::make_shared<const std::string>(std::move(text));
  send(peer, tag, std::as_bytes(std::span(*owner)), owner);
}

bool MpiLink::start_receive() {
  const MpiLibrary::Constants& constants = mpi_.constants;
  int has_come = 0;
  MpiLibrary::Status status{};
  check_mpi(mpi_.iprobe(constants.any_source, constants.any_tag, communicator_, &has_come, &status), "MPI_Iprobe");
  if (has_come == 0) return false;
  int size = 0;
  check_mpi(mpi_.get_count(&status, constants.byte, &size), "MPI_Get_count");
  Receive receive{.peer = status.at(constants.status_source),
                  .message = {.tag = status.at(constants.status_tag),
                              // NOLINTNEXTLINE(modernize-avoid-c-arrays)
                              .data = std::make_unique_for_overwrite<std::byte[]>(size),
                              .size = static_cast<std::size_t>(size)}};
  check_mpi(mpi_.irecv(receive.message.data.get(), size, constants.byte, receive.peer, receive.message.tag,
                       communicator_, &receive.request),
            "MPI_Irecv");
  receives_.push_back(std::move(receive));
  return true;
}

void MpiLink::progress() {
  const std::scoped_lock lock(open_links().mutex);
  if (is_closed_) return;
  while (start_receive()) {
  }
  sends_.remove_if([&](Send& send) { return is_done(send.request); });
  receives_.remove_if([&](Receive& receive) {
    receive.is_whole = receive.is_whole || is_done(receive.request);
    if (!receive.is_whole || receive.message.tag != farewell_tag) return receive.is_whole && has_left_;
    new_farewells_.push_back(farewells_[receive.peer].emplace(receive.message.text()));
    return true;
  });
}

std::optional<MpiLink::Message> MpiLink::take(int peer, const std::function<bool(int)>& wanted) {
  const auto oldest = std::ranges::find_if(receives_, [&](const Receive& receive) {
    return receive.peer == peer && receive.message.tag != farewell_tag && wanted(receive.message.tag);
  });
  if (oldest == receives_.end() || !oldest->is_whole) return std::nullopt;
  Message message = std::move(oldest->message);
  receives_.erase(oldest);
  return message;
}

std::optional<std::string> MpiLink::farewell_of(int peer) const {
  const auto is_coming = [&](const Receive& receive) { return receive.peer == peer && !receive.is_whole; };
  return std::ranges::any_of(receives_, is_coming) ? std::nullopt : farewells_[peer];
}

void MpiLink::leave(const std::string& farewell) {
  if (std::exchange(has_left_, true)) return;
  clean_up("leaving the communicator", [&] { before_leaving(!farewell.empty()); });
  farewells_[rank_] = farewell;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_) send(peer, farewell_tag, farewell);
  }
  // The program may not call MPI again for a long time.
  poll_until([this, deadline = now() + seconds_to_send_farewell] {
    progress();
    return std::ranges::none_of(sends_, &Send::is_farewell) || now() > deadline;
  });
}

bool MpiLink::try_to_close() {
  leave("");
  progress();
  if (!sends_.empty() || !receives_.empty() || std::count(farewells_.begin(), farewells_.end(), std::nullopt) > 0)
    return false;
  is_closed_ = true;
  clean_up("closing the communicator", std::exchange(after_closing, {}));
  before_leaving = {};
  check_mpi(mpi_.comm_free(&communicator_), "MPI_Comm_free");
  return true;
}

void MpiLink::release() noexcept {
  clean_up("closing the communicator", [&] {
    const std::scoped_lock lock(open_links().mutex);
    is_released_ = true;
    if (!is_closed_ && mpi_.may_be_called()) close_released();
  });
}

// Returns whether no link is left.
bool MpiLink::close_released() {
  auto& links = open_links().all;
  links.remove_if([](const auto& link) { return link->is_released_ && link->try_to_close(); });
  return links.empty();
}

// `MPI_Finalize` begins by deleting the attributes of `MPI_COMM_SELF`, while MPI still works.
void MpiLink::close_all_in_finalize(const MpiLibrary& mpi) {
  const auto never_copy = [](MpiLibrary::Handle, int, void*, void*, void*, int* copied) { return *copied = 0; };
  const auto close_all = [](MpiLibrary::Handle, int, void*, void*) {
    clean_up("closing the communicator", [] {
      const std::scoped_lock lock(open_links().mutex);
      for (const auto& link : open_links().all) link->is_released_ = true;
      poll_until(close_released);
    });
    return 0;
  };
  int key = 0;
  check_mpi(mpi.comm_create_keyval(never_copy, close_all, &key, nullptr), "MPI_Comm_create_keyval");
  check_mpi(mpi.comm_set_attr(mpi.constants.comm_self, key, nullptr), "MPI_Comm_set_attr");
}

}  // namespace fulgur::detail
