#include "distributed/mpi_world.h"

#include <future>
#include <numeric>

#include "base/scope.h"
#include "device/streams.h"
#include "distributed/access.h"
#include "distributed/channel.h"
#include "distributed/communicators.h"
#include "distributed/mpi_store.h"
#include "distributed/world.h"
#include "launch/mpi_mailbox.h"

namespace fulgur::detail {
namespace {

/// On a thread of its own, since it may start others that wait for the store.
c10::intrusive_ptr<c10d::Backend> connect_nccl_through(MpiStore& store, const ConnectOptions& connection) {
  std::future backend = std::async(std::launch::async, connect_nccl, connection);
  try {
    store.serve_until([&] { return backend.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
  } catch (...) {
    store.close();
    throw;
  }
  return backend.get();
}

}  // namespace

struct MpiWorld::Parts : private NonCopyable {
  Parts(const MpiCommunicator& communicator, Duration timeout)
      : mailbox(communicator, timeout.seconds()),
        context{.supervisor = mailbox,
                .communicators = *nccl,
                .timeout = as_timeout(timeout),
                .is_one_node = mailbox.link().local_size() == mailbox.link().size(),
                .mailbox = &mailbox},
        store(c10::make_intrusive<MpiStore>(mailbox, context.timeout)) {}

  ~Parts() { store->close(); }

  /// Shared with the link, which may close later than these parts go.
  std::shared_ptr<Communicators> nccl = std::make_shared<Communicators>(
      [this](const ConnectOptions& connection) { return connect_nccl_through(*store, connection); });
  MpiMailbox mailbox;
  ChannelContext context;
  c10::intrusive_ptr<MpiStore> store;
};

MpiWorld::MpiWorld(const MpiCommunicator& communicator, Duration timeout)
    : parts_(std::make_shared<Parts>(communicator, timeout)) {
  const MpiLink& link = parts_->mailbox.link();
  if (link.size() == 1) return;
  std::vector<std::int64_t> everyone(link.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  const ConnectOptions connection{.store = parts_->store,
                                  .rank = link.rank(),
                                  .size = link.size(),
                                  .timeout = parts_->context.timeout,
                                  .on_loopback = false};
  group_ = GroupAccess::of(std::make_shared<Channel>(std::shared_ptr<ChannelContext>(parts_, &parts_->context),
                                                     connection, std::move(everyone), "the job"));
}

Placement MpiWorld::placement() const {
  const MpiLink& link = parts_->mailbox.link();
  return {.role = Placement::Role::Launched,
          .rank = link.rank(),
          .size = link.size(),
          .local_rank = link.local_rank(),
          .local_size = link.local_size()};
}

MpiCommunicator MpiWorld::communicator() const { return parts_->mailbox.link().communicator(); }

// Shutting NCCL down would be collective, and a rank may drop its Trainer at any time. Aborting it is safe once each
// rank has said that its device is done.
void MpiWorld::use(at::Device device) {
  parts_->context.device = device;
  MpiLink& link = parts_->mailbox.link();
  link.before_leaving = [nccl = parts_->nccl, device](bool has_failed) {
    if (has_failed) nccl->abort_and_wait();
    if (nccl->are_in_use()) wait_for(device);
  };
  link.after_closing = [nccl = parts_->nccl] { nccl->abort_and_wait(); };
}

Group MpiWorld::group() const {
  if (group_.size() > 1) parts_->mailbox.enter();
  return group_;
}

void MpiWorld::end_call() const {
  if (group_.size() == 1) return;
  GroupAccess::channel(group_).barrier();
  parts_->mailbox.end_call();
}

void MpiWorld::report_failure(const std::exception_ptr& cause) const {
  if (group_.size() > 1) parts_->mailbox.report_failure(how_it_failed(cause));
}

}  // namespace fulgur::detail
