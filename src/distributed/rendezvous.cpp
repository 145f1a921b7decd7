#include "distributed/rendezvous.h"

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <thread>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "base/clock.h"
#include "base/messages.h"
#include "launch/sockets.h"

namespace fulgur::detail {
namespace {

using std::chrono::milliseconds;

/// Starting may take longer than any step, since each rank first runs `main` up to here.
constexpr milliseconds least_time_to_join = std::chrono::minutes(5);
/// In seconds: until a rank first says for whom it waits, and for one attempt to connect.
constexpr double time_to_speak = 15;
constexpr double time_to_connect = 5;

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

std::string unique_word() { return text("{:08x}{:08x}", std::random_device()(), std::random_device()()); }

std::string ranks_in_words(const std::set<std::int64_t>& ranks) {
  std::vector<std::string> named(ranks.size());
  std::ranges::transform(ranks, named.begin(), [](std::int64_t rank) { return std::to_string(rank); });
  return text("rank{} {}", ranks.size() == 1 ? "" : "s", some_of(named, 8));
}

/// The address of this machine at which the others reach the meeting point. Empty if that can't be told.
std::string own_address_for(const Placement& placement) {
  if (placement.on_loopback()) return is_loopback(placement.address) ? placement.address : "127.0.0.1";
  const std::vector<std::string> named = addresses_of(placement.address);
  std::vector<std::string> own = outside_addresses();
  if (const auto found = std::ranges::find_first_of(named, own); found != named.end()) return *found;
  if (placement.address == "0.0.0.0" || placement.address == "::") return placement.address;
  // Debian's /etc/hosts gives a machine's own name a loopback address, and a router may translate a public one.
  const auto is_v6 = [](const std::string& address) { return address.find(':') != std::string::npos; };
  if (std::ranges::none_of(named, is_v6) && !std::ranges::all_of(own, is_v6)) std::erase_if(own, is_v6);
  if (own.empty()) return "127.0.0.1";
  return own.size() == 1 ? own.front() : "";
}

/// What a rank knows of the network once it has reached the store.
struct Whereabouts {
  std::string own_address;
  std::string store_address;
  /// Where it listens for a lifeline.
  std::uint16_t port = 0;

  std::string encode() const { return text("{} {} {}", own_address, store_address, port); }
  static Whereabouts decode(std::string_view line) {
    const std::vector<std::string_view> words = split(line, ' ');
    return {std::string(words.at(0)), std::string(words.at(1)), parse_number<std::uint16_t>(words.at(2)).value_or(0)};
  }
};

/// One rank's way into the job.
class Rendezvous {
 public:
  Rendezvous(const Placement& placement, milliseconds timeout, Watchdog& watchdog)
      : placement_(placement), timeout_(std::max(timeout, least_time_to_join)), watchdog_(watchdog) {}

  Meeting join() {
    reach_store();
    const StorePtr store = connect();
    const std::string job = placement_.rank == 0 ? name_the_job(*store) : ask_for_name(*store);
    // A connection serves one request at a time, and Gloo's block.
    watchdog_.connect(std::make_unique<RendezvousStore>(part(job, connect())));
    const StorePtr own_part = part(job, store);
    // Gloo connects within the Trainer's timeout, so it must not start before the last rank is there.
    if (placement_.rank == 0) {
      watch_others();
      own_part->set("complete", outside_address_of_store());
    }
    wait_for([&] { return own_part->check({"complete"}); }, [&] { return to_join(own_part->get_to_str("missing")); });
    return {own_part, is_loopback(own_.own_address) ? own_part->get_to_str("complete") : own_.own_address};
  }

 private:
  static StorePtr part(const std::string& name, StorePtr store) {
    return c10::make_intrusive<c10d::PrefixStore>(name, std::move(store));
  }

  /// Calls `done` until it is true. `whom` follows "is waiting for", and ends with a remedy.
  void wait_for(const std::function<bool()>& done, const std::function<std::string()>& whom,
                milliseconds pause = milliseconds(5)) const {
    const double began = now();
    for (double next_notice = time_to_speak; !done(); std::this_thread::sleep_for(pause)) {
      if (const auto verdict = watchdog_.verdict()) fail("Trainer: the job is ending, because {}", *verdict);
      const double waited = now() - began;
      if (waited > std::chrono::duration<double>(timeout_).count())
        fail("Trainer: rank {} has waited {:.0f} s for {} Or raise rank_timeout.", placement_.rank, waited, whom());
      if (waited < next_notice) continue;
      report(MessageLevel::Info, text("rank {} is waiting for {}", placement_.rank, whom()));
      next_notice = 4 * waited;
    }
  }

  std::string to_join(std::string_view ranks) const {
    return text(
        "{} to join at {} port {}. Each of the job's {} processes must call the Trainer{}. If only some train, give it "
        "their MPI communicator.",
        ranks, placement_.address, placement_.port, placement_.size,
        placement_.is_one_node() ? "" : ", and be able to reach that address");
  }

  std::string host_of_store() const { return placement_.launcher_hosts ? "the launcher" : "rank 0"; }

  // The kernel picks the interface that leads to the store. This host's own name might not: Debian's /etc/hosts gives
  // it a loopback address.
  void reach_store() {
    std::vector<std::string> problems;
    bool is_own_machine = false;
    const auto try_each_address = [&] {
      problems.clear();
      std::vector<std::string> addresses = addresses_of(placement_.address);
      is_own_machine = !addresses.empty() && std::ranges::all_of(addresses, is_loopback);
      const bool is_on_first_node = is_own_machine || placement_.rank < placement_.local_size;
      if (const std::string own = own_address_for(placement_); is_on_first_node && !placement_.on_loopback() &&
                                                               !placement_.launcher_hosts && !own.empty() &&
                                                               std::ranges::count(addresses, own) == 0)
        addresses.insert(addresses.begin(), own);
      for (const std::string& address : addresses) {
        Lifeline lifeline(address, placement_.port);
        const std::optional<std::string> problem = lifeline.await(time_to_connect);
        if (!problem) return arrive_by(std::move(lifeline)), true;
        problems.push_back(address == placement_.address ? *problem : text("{}: {}", address, *problem));
      }
      return false;
    };
    const auto whom = [&] {
      return text("{} at {} port {} ({}). Check that it has started, and MASTER_ADDR and MASTER_PORT.{}",
                  host_of_store(), placement_.address, placement_.port,
                  problems.empty() ? "The name is unknown" : detail::join(problems),
                  is_own_machine && placement_.rank >= placement_.local_size
                      ? " That is a loopback address, which leads to no other node."
                      : "");
    };
    wait_for(try_each_address, whom, milliseconds(100));
  }

  void arrive_by(Lifeline lifeline) {
    own_ = {lifeline.socket().own_address(), lifeline.address()};
    if (placement_.is_one_node() || placement_.rank == 0) return;
    watchdog_.watch_peer(host_of_store(), std::move(lifeline));
    Socket listener = Socket::listening(own_.own_address, 0);
    own_.port = listener.own_port();
    watchdog_.answer_at(std::move(listener));
  }

  StorePtr connect() const try {
    const c10d::TCPStoreOptions options{.port = placement_.port, .waitWorkers = false, .timeout = timeout_};
    return part("fulgur", c10::make_intrusive<c10d::TCPStore>(own_.store_address, options));
  } catch (const c10::Error& error) {
    fail("Trainer: can't reach {} at {} port {}. Check MASTER_ADDR and MASTER_PORT. ({})", host_of_store(),
         placement_.address, placement_.port, error.msg());
  }

  // torchrun's store outlives a restart, and its agents count restarts differently. So each rank says hello with a word
  // of its own, and rank 0 answers to that word with a new name for the job: what earlier processes left can't match.
  std::string name_the_job(c10d::Store& store) {
    std::string job = unique_word();
    std::set<std::int64_t> missing;
    for (std::int64_t rank = 1; rank < placement_.size; ++rank) missing.insert(rank);
    const auto greet = [&](std::int64_t rank) {
      const std::string hello = text("hello/{}", rank);
      const std::string answer = text("{}/{}", job, rank);
      if (store.check({hello})) store.set("welcome/" + store.get_to_str(hello), job);
      if (store.check({answer})) others_[rank] = Whereabouts::decode(store.get_to_str(answer));
      return others_.contains(rank);
    };
    const auto greet_all = [&] {
      store.set(job + "/missing", ranks_in_words(missing));
      std::erase_if(missing, greet);
      return missing.empty();
    };
    wait_for(greet_all, [&] { return to_join(ranks_in_words(missing)); });
    return job;
  }

  std::string ask_for_name(c10d::Store& store) const {
    const std::string word = unique_word();
    store.set(text("hello/{}", placement_.rank), word);
    wait_for([&] { return store.check({"welcome/" + word}); }, [&] { return to_join("rank 0"); });
    std::string job = store.get_to_str("welcome/" + word);
    store.set(text("{}/{}", job, placement_.rank), own_.encode());
    return job;
  }

  /// For the ranks that have reached the store over loopback, and so have learnt no address that others can use.
  std::string outside_address_of_store() const {
    for (const auto& [rank, other] : others_) {
      if (!is_loopback(other.own_address)) return other.store_address;
    }
    return own_.own_address;
  }

  void watch_others() const {
    if (placement_.is_one_node()) return;
    std::map<std::int64_t, Lifeline> lifelines;
    for (const auto& [rank, other] : others_) lifelines.try_emplace(rank, other.own_address, other.port);
    std::set<std::int64_t> unwatched;
    for (const double deadline = now() + time_to_connect; auto& [rank, lifeline] : lifelines) {
      if (lifeline.await(deadline - now())) {
        unwatched.insert(rank);
      } else {
        watchdog_.watch_peer(text("rank {}", rank), std::move(lifeline));
      }
    }
    if (unwatched.empty()) return;
    warn("rank 0 can't connect to {}, so a dead link would show only after the rank_timeout. Check the firewall of {}.",
         ranks_in_words(unwatched), others_.at(*unwatched.begin()).own_address);
  }

  const Placement& placement_;
  const milliseconds timeout_;
  Watchdog& watchdog_;
  Whereabouts own_;
  /// Only rank 0 learns these.
  std::map<std::int64_t, Whereabouts> others_;
};

}  // namespace

StorePtr host_store(Placement& placement, milliseconds timeout) try {
  if (placement.rank != 0 || placement.launcher_hosts) return {};
  const std::string address = own_address_for(placement);
  require(!address.empty(),
          "Trainer: {:?} is none of this machine's addresses, which are {}. On this node, set MASTER_ADDR to the one "
          "that the others reach, or to 0.0.0.0 to listen on all.",
          placement.address, join(outside_addresses()));
  // TCPStore by itself listens on all interfaces.
  Socket socket = Socket::listening(address, placement.port);
  placement.port = socket.own_port();
  const c10d::TCPStoreOptions options{.port = placement.port,
                                      .isServer = true,
                                      .waitWorkers = false,
                                      .timeout = timeout,
                                      .masterListenFd = socket.release()};
  // It connects to itself. By name, it would wait for the timeout if that means another machine.
  return c10::make_intrusive<c10d::TCPStore>(address, options);
} catch (const c10::Error& error) {
  fail("Trainer: can't listen on port {}. Set MASTER_PORT to a free one. ({})", placement.port, error.msg());
}

Meeting rendezvous(const Placement& placement, milliseconds timeout, Watchdog& watchdog) {
  return Rendezvous(placement, timeout, watchdog).join();
}

}  // namespace fulgur::detail
