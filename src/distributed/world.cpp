#include "distributed/world.h"

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <thread>
#include <unistd.h>

#include "base/messages.h"
#include "distributed/access.h"
#include "distributed/channel.h"
#include "distributed/communicators.h"
#include "distributed/rendezvous.h"
#include "launch/slurm.h"
#include "port/port.h"

namespace fulgur::detail {
namespace {

using std::chrono::milliseconds;

/// One rank may go on alone for long after the others have reached the end of `main`.
constexpr milliseconds time_to_leave = std::chrono::days(20);

class World {
 public:
  World(Placement where, milliseconds timeout)
      : placement(std::move(where)),
        host(host_store(placement, timeout)),
        context(std::make_shared<ChannelContext>(
            ChannelContext{watchdog, communicators, timeout, placement.is_one_node()})) {}

  void connect() {
    std::vector<std::int64_t> everyone(placement.size);
    std::iota(everyone.begin(), everyone.end(), 0);
    const Meeting meeting = rendezvous(placement, context->timeout, watchdog);
    const ConnectOptions connection{.store = meeting.store,
                                    .rank = static_cast<int>(placement.rank),
                                    .size = static_cast<int>(placement.size),
                                    .timeout = context->timeout,
                                    .on_loopback = placement.on_loopback(),
                                    .address = meeting.address};
    group = GroupAccess::of(std::make_shared<Channel>(context, connection, std::move(everyone), "the job"));
  }

  /// Returns whether the job has succeeded.
  bool leave(int status) {
    if (status != 0 && status != harmless_status) {
      watchdog.report_failure(text("exited with status {}", status));
    } else if (!watchdog.verdict()) {
      std::thread([this] { part(); }).join();  // The thread-local state of a thread that is exiting is gone.
    }
    return watchdog.finish(harmless_status);
  }

  Placement placement;
  StorePtr host;
  Communicators communicators;
  Watchdog watchdog{placement, [this] { communicators.abort(); }};
  std::shared_ptr<ChannelContext> context;
  Group group;
  int harmless_status = 0;
  int process = ::getpid();

 private:
  void part() {
    try {
      context->timeout = time_to_leave;
      meet(group, "the end of main");
      requeue_if_due();  // While the others wait: a launcher may end all ranks once one has gone.
      communicators.shut_down();
      watchdog.dismiss();
      meet(group, "the end of the job");
    } catch (...) {
      abandon_world(std::current_exception());
    }
  }
};

/// Never destroyed: its threads and connections must outlast every static object that might use a `Group`.
World* world = nullptr;

void leave_at_exit(int status) {
  if (::getpid() != world->process) return;
  std::cout.flush();
  std::fflush(nullptr);
  if (world->leave(status)) return;
  requeue_if_due();
  std::_Exit(status == 0 ? 1 : status);
}

}  // namespace

Group join_world(const Placement& placement, Duration timeout, Duration node_timeout, at::Device device) {
  if (placement.size == 1) return {};
  const milliseconds limit = as_timeout(timeout);
  if (!world) {
    world = new World(placement, limit);
    port::at_exit(leave_at_exit);
    world->watchdog.set_node_timeout(node_timeout.seconds());
    try {
      world->connect();
    } catch (...) {
      abandon_world(std::current_exception());
      throw;
    }
  }
  if (const auto verdict = world->watchdog.verdict()) fail("Trainer: the job is ending, because {}", *verdict);
  require(placement.size == world->placement.size,
          "Trainer: this process is one of {} ranks, and can't be one of {} too. Give all Trainers of a program the "
          "same devices and num_nodes, or one device.",
          world->placement.size, placement.size);
  world->context->timeout = limit;
  world->watchdog.set_node_timeout(node_timeout.seconds());
  world->context->device = device;
  return world->group;
}

bool has_joined_world() { return world != nullptr; }

void abandon_world(const std::exception_ptr& cause) { world->watchdog.report_failure(how_it_failed(cause)); }

std::string how_it_failed(const std::exception_ptr& cause) {
  try {
    std::rethrow_exception(cause);
  } catch (const c10::Error& error) {
    return text("failed: {}", error.msg());
  } catch (const std::exception& error) {
    return text("failed: {}", error.what());
  } catch (...) {
    return "threw something that is no std::exception";
  }
}

void expect_exit_status(int status) {
  if (world) world->harmless_status = status;
}

milliseconds as_timeout(Duration timeout) {
  return milliseconds(static_cast<std::int64_t>(std::min(timeout.seconds() * 1000, 1.0 * time_to_leave.count())));
}

}  // namespace fulgur::detail
