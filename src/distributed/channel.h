#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulgur/base/choices.h>

#include "base/scope.h"
#include "distributed/shared_collectives.h"

namespace fulgur::detail {

class Communicators;
class MpiMailbox;
class Supervisor;
struct ConnectOptions;

/// What all channels of a job have in common.
struct ChannelContext {
  Supervisor& supervisor;
  Communicators& communicators;
  std::chrono::milliseconds timeout;
  bool is_one_node = false;
  /// Null unless the ranks are guests in an MPI program.
  MpiMailbox* mailbox = nullptr;
  at::Device device = at::kCPU;
  /// Collectives so far, and the seconds spent waiting for them.
  std::int64_t collectives = 0;
  double seconds = 0;
};

/// A collective that is under way.
struct Pending {
  std::function<void()> wait;
};

/// The connections among a group's members. When a collective fails, it throws an `Error` with the job's first cause.
///
/// Tensors on the ranks' own devices travel by NCCL where there is one, and all others through the CPU, by Gloo, MPI or
/// shared memory. So the tensors of one collective must be on the rank's own device on all ranks, or on none.
class Channel : NonCopyable {
 public:
  /// Collective. `members` are ranks in the job. Channels with the same members and `use` share an NCCL communicator.
  Channel(std::shared_ptr<ChannelContext> context, const ConnectOptions& connection, std::vector<std::int64_t> members,
          std::string_view use);
  ~Channel();

  std::int64_t rank() const;
  const std::vector<std::int64_t>& members() const { return members_; }
  at::Device device() const { return context_->device; }
  const ChannelContext& context() const { return *context_; }

  /// Bytes of any length: everyone's for all or for `root`, and `root`'s for all. Both throw on every rank if the ranks
  /// name different purposes. Short messages take one collective.
  std::vector<std::string> exchange(std::string_view purpose, std::string_view bytes, std::optional<std::int64_t> root);
  std::string send(std::string_view purpose, std::string bytes, std::int64_t root);

  /// These work in place on contiguous tensors, which must have the same size on all ranks: Gloo would abort. `Mean`
  /// gives the sum.
  Pending start_reduce(const at::Tensor& tensor, Reduce reduce);
  /// With shared memory only: the same as filling `sums` with the `parts`, one after the other, and summing that.
  Pending start_sum(std::vector<Addend> parts, const at::Tensor& sums);
  void broadcast(const at::Tensor& tensor, std::int64_t root);

  /// Unlike `Group::barrier` it sends no envelope, and so takes the least time.
  void barrier();

  /// `parts` has a row for each member. Returns what they all sent to this one, of which member i sends `sizes[i]`.
  at::Tensor all_to_all(const at::Tensor& parts, std::vector<std::int64_t> sizes);

  /// Everyone's `row`, as the rows of a matrix.
  at::Tensor gather(const at::Tensor& row);
  Pending start_gather(const at::Tensor& row, const at::Tensor& rows);

  /// Collective. From now on, sums and gathers of CPU tensors go through shared memory, if all members train on the CPU
  /// of one node. If the memory can't be had, it warns.
  void share_memory();
  bool shares_memory() const { return shared_ != nullptr; }

  /// Throws if the job is ending. Any thread may call it.
  void check_verdict() const;

  /// A channel among some of the members. All call it, each with the list that it is in.
  std::shared_ptr<Channel> subset(const std::vector<std::int64_t>& ranks, std::string_view use);

 private:
  struct Backends;
  struct Envelope;
  struct Shared;

  std::vector<Envelope> exchange_envelopes(std::string_view purpose, std::string_view bytes);

  /// `tensor`, or its copy on the CPU if it has to go that way.
  at::Tensor sendable(const at::Tensor& tensor) const;

  /// `gather` for one member, of a row on the CPU. The others get an empty matrix.
  at::Tensor gather_to(std::int64_t root, const at::Tensor& row);

  /// Counts a collective that is about to start.
  void count();
  void meet_in_memory(std::uint64_t purpose);
  template <class Start>
  Pending launch(const at::Tensor& tensor, const Start& start);
  [[noreturn]] void fail_with(const std::exception& error);
  [[noreturn]] void fail_for(const std::string& verdict) const;

  std::shared_ptr<ChannelContext> context_;
  std::vector<std::int64_t> members_;
  std::string communicator_;
  std::unique_ptr<Backends> backends_;
  /// Null unless `share_memory` has succeeded.
  std::unique_ptr<Shared> shared_;
  bool has_tried_sharing_ = false;
  std::int64_t subsets_ = 0;
};

}  // namespace fulgur::detail
