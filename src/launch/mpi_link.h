#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "launch/mpi_library.h"

namespace fulgur::detail {

/// Calls `done` until it is true. It spins for a moment, and then sleeps for up to a millisecond between the calls.
void poll_until(const std::function<bool()>& done);

/// Messages among the ranks of a duplicate of the program's communicator. No call but `open` waits for another rank.
///
/// MPI's own collectives can't be cancelled, so one that a failed rank never joins would stay pending for good. Here
/// each rank takes whatever it is sent, and its last message to each other one is a farewell. Once all farewells have
/// come, nothing is in flight and the duplicate is freed. That happens at the latest in `MPI_Finalize`.
class MpiLink {
 public:
  /// Tags up to this one are the caller's.
  static constexpr int last_tag = 32766;

  struct Message {
    int tag = 0;
    std::unique_ptr<std::byte[]> data;  // NOLINT(modernize-avoid-c-arrays): a vector would fill it first
    std::size_t size = 0;

    std::span<const std::byte> bytes() const { return {data.get(), size}; }
    std::string text() const { return {reinterpret_cast<const char*>(data.get()), size}; }
  };

  /// Collective. While some rank hasn't come, it calls `while_waiting` with this one's number, which may throw.
  static std::shared_ptr<MpiLink> open(const MpiCommunicator& communicator,
                                       const std::function<void(int)>& while_waiting);

  MpiCommunicator communicator() const { return mpi_.communicator_of(communicator_); }
  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Among the ranks on this node.
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }

  /// `owner` keeps the `bytes` alive, which must not change until `all_sent`.
  void send(int peer, int tag, std::span<const std::byte> bytes, std::shared_ptr<const void> owner);
  void send(int peer, int tag, std::string text);
  bool all_sent() const { return sends_.empty(); }

  /// Moves the sends on, and takes what has come.
  void progress();

  /// The oldest message of `peer` whose tag is `wanted`, if that has come whole.
  std::optional<Message> take(int peer, const std::function<bool(int)>& wanted);
  /// What `peer` has said on leaving, if it has left and all of its messages are whole.
  std::optional<std::string> farewell_of(int peer) const;
  /// The same without waiting for its other messages, for all that have left since the last call.
  std::vector<std::string> take_farewells() { return std::exchange(new_farewells_, {}); }

  /// Says farewell, unless that has been done: nothing, or how this rank has failed. It may send no more afterwards.
  void leave(const std::string& farewell);
  bool has_left() const { return has_left_; }
  /// Nobody will use the link again, and it closes when it can. Any thread may call this, also after `MPI_Finalize`.
  void release() noexcept;

  /// Called before this rank says farewell, and once all have.
  std::function<void(bool has_failed)> before_leaving = [](bool) {};
  std::function<void()> after_closing = [] {};

 private:
  struct Send {
    MpiLibrary::Handle request;
    std::shared_ptr<const void> owner;
    bool is_farewell;
  };

  struct Receive {
    int peer;
    Message message;
    MpiLibrary::Handle request = 0;
    bool is_whole = false;
  };

  explicit MpiLink(const MpiLibrary& mpi) : mpi_(mpi) {}

  void duplicate(MpiLibrary::Handle original, const std::function<void(int)>& while_waiting);
  void find_node();
  bool is_done(MpiLibrary::Handle& request) const;
  bool start_receive();
  bool try_to_close();

  static bool close_released();
  static void close_all_in_finalize(const MpiLibrary& mpi);

  const MpiLibrary& mpi_;
  MpiLibrary::Handle communicator_ = 0;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int local_size_ = 1;
  std::list<Send> sends_;
  /// In the order in which each peer has sent them.
  std::list<Receive> receives_;
  std::vector<std::optional<std::string>> farewells_;
  std::vector<std::string> new_farewells_;
  bool has_left_ = false;
  bool is_released_ = false;
  bool is_closed_ = false;
};

}  // namespace fulgur::detail
