#include "distributed/rendezvous.h"

#include <arpa/inet.h>
#include <cerrno>
#include <random>
#include <set>
#include <sys/socket.h>
#include <thread>

#include <fmt/ranges.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "base/clock.h"
#include "base/messages.h"

namespace fulgur::detail {
namespace {

using std::chrono::milliseconds;

/// Starting may take longer than any step, since each rank first runs `main` up to here.
constexpr milliseconds least_time_to_join = std::chrono::minutes(5);

class RendezvousStore final : public KeyValueStore {
 public:
  explicit RendezvousStore(StorePtr store) : store_(std::move(store)) {}

  std::string post(const std::string& key, const std::string& note) override {
    return store_->compareSet(key, std::string(), note);
  }

  std::optional<std::string> read(const std::string& key) override {
    return store_->check({key}) ? std::optional(store_->get_to_str(key)) : std::nullopt;
  }

 private:
  StorePtr store_;
};

/// TCPStore by itself would listen on all interfaces.
int listen_on_loopback(const std::string& host, std::uint16_t& port) {
  const int socket = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int yes = 1;
  ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
  sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
  ::inet_pton(AF_INET, host.c_str(), &address.sin_addr);
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(socket, generic, size) != 0 || ::getsockname(socket, generic, &size) != 0) {
    fail("Trainer: can't listen on port {}: {}. Set MASTER_PORT to a free one.", port,
         std::generic_category().message(errno));
  }
  port = ntohs(address.sin_port);
  return socket;
}

StorePtr connect(const Placement& placement, milliseconds timeout) try {
  return c10::make_intrusive<c10d::TCPStore>(
      placement.address, c10d::TCPStoreOptions{.port = placement.port, .waitWorkers = false, .timeout = timeout});
} catch (const c10::Error& error) {
  fail("Trainer: can't reach rank 0 at {} port {}. Check MASTER_ADDR and MASTER_PORT. ({})", placement.address,
       placement.port, error.msg());
}

std::string unique_word() { return text("{:08x}{:08x}", std::random_device()(), std::random_device()()); }

/// Calls `done` until it is true. Returns false if the time runs out first.
bool poll(milliseconds timeout, Watchdog& watchdog, const std::function<bool()>& done) {
  const double deadline = now() + std::chrono::duration<double>(timeout).count();
  for (; !done(); std::this_thread::sleep_for(milliseconds(5))) {
    if (const auto verdict = watchdog.verdict()) fail("Trainer: the job is ending, because {}", *verdict);
    if (now() > deadline) return false;
  }
  return true;
}

// torchrun's store outlives a restart, and its agents count restarts differently. So each rank says hello with a word
// of its own, and rank 0 answers to that word with a new name for the job: what earlier processes left can't match.
std::string name_the_job(const Placement& placement, c10d::Store& store, milliseconds timeout, Watchdog& watchdog) {
  std::string job = unique_word();
  std::set<std::int64_t> missing;
  for (std::int64_t rank = 1; rank < placement.size; ++rank) missing.insert(rank);
  const auto greet = [&](std::int64_t rank) {
    const std::string hello = text("hello/{}", rank);
    if (store.check({hello})) store.set("welcome/" + store.get_to_str(hello), job);
    return store.check({text("{}/{}", job, rank)});
  };
  require(poll(timeout, watchdog, [&] { return std::erase_if(missing, greet), missing.empty(); }),
          "Trainer: the ranks {} haven't joined in time. Check that they have started and reach this one, or raise "
          "rank_timeout.",
          missing);
  return job;
}

std::string ask_for_name(const Placement& placement, c10d::Store& store, milliseconds timeout, Watchdog& watchdog) {
  const std::string word = unique_word();
  store.set(text("hello/{}", placement.rank), word);
  require(poll(timeout, watchdog, [&] { return store.check({"welcome/" + word}); }),
          "Trainer: rank 0 hasn't joined in time. Check that it has started, or raise rank_timeout.");
  std::string job = store.get_to_str("welcome/" + word);
  store.set(text("{}/{}", job, placement.rank), word);
  return job;
}

}  // namespace

StorePtr host_store(Placement& placement, milliseconds timeout) try {
  if (placement.rank != 0 || placement.launcher_hosts) return {};
  c10d::TCPStoreOptions options{.isServer = true, .waitWorkers = false, .timeout = timeout};
  if (placement.on_loopback()) options.masterListenFd = listen_on_loopback(placement.address, placement.port);
  options.port = placement.port;
  return c10::make_intrusive<c10d::TCPStore>(placement.address, options);
} catch (const c10::Error& error) {
  fail("Trainer: can't listen on port {}. Set MASTER_PORT to a free one. ({})", placement.port, error.msg());
}

StorePtr rendezvous(const Placement& placement, milliseconds timeout, Watchdog& watchdog) {
  timeout = std::max(timeout, least_time_to_join);
  const auto part = [](const std::string& name, StorePtr store) -> StorePtr {
    return c10::make_intrusive<c10d::PrefixStore>(name, std::move(store));
  };
  const StorePtr store = part("fulgur", connect(placement, timeout));
  const std::string job = (placement.rank == 0 ? name_the_job : ask_for_name)(placement, *store, timeout, watchdog);
  // A connection serves one request at a time, and Gloo's block.
  watchdog.connect(std::make_unique<RendezvousStore>(part(job, part("fulgur", connect(placement, timeout)))));
  // Gloo connects within the Trainer's timeout, so it must not start before the last rank is there.
  if (placement.rank == 0) store->set(job + "/complete", job);
  poll(timeout, watchdog, [&] { return store->check({job + "/complete"}); });
  return part(job, store);
}

}  // namespace fulgur::detail
