#include "parallel/consensus.h"

#include <algorithm>

#include "base/clock.h"
#include "distributed/access.h"
#include "launch/signals.h"
#include "storage/storage.h"

namespace fulgur::detail {

void Consensus::request_stop(std::string_view reason, bool wanted) {
  const std::string key(reason);
  if (group_.size() == 1) return apply_stop(key, wanted);
  if (stops_.contains(key) == wanted) {
    own_.stops.erase(key);
  } else {
    own_.stops[key] = wanted;
  }
}

void Consensus::apply_stop(const std::string& reason, bool wanted) {
  if (wanted) {
    stops_.insert(reason);
  } else {
    stops_.erase(reason);
  }
}

void Consensus::request_save(SaveRequest request) {
  if (group_.size() == 1) return saver_.request(std::move(request));
  own_.saves.push_back(
      {resolve(request.path), request.trained_only, request.weights_only, request.epoch, std::move(request.replaces)});
}

int Consensus::own_signal() const {
  if (listening_ && SignalScope::received() != 0) return SignalScope::received();
  return is_interrupted_ ? interruption : 0;
}

int Consensus::signal() const { return signal_ == 0 && group_.size() == 1 ? own_signal() : signal_; }

double Consensus::time() const { return group_.size() == 1 ? now() : time_; }

void Consensus::move_to_outgoing() {
  for (const auto& [reason, wanted] : std::exchange(own_.stops, {})) outgoing_.stops[reason] = wanted;
  std::ranges::move(std::exchange(own_.saves, {}), std::back_inserter(outgoing_.saves));
  outgoing_.signal = own_signal();
  outgoing_.shares_steps = own_.shares_steps;
}

void Consensus::reach() {
  if (group_.size() == 1) return;
  move_to_outgoing();
  exchange();
}

void Consensus::write_summary(Summary summary) {
  move_to_outgoing();
  summary[0] = !outgoing_.stops.empty() || !outgoing_.saves.empty() || outgoing_.signal != 0 ? 1 : 0;
  summary[1] = outgoing_.shares_steps ? 1 : 0;
  summary[2] = group_.rank() == 0 ? static_cast<float>(now() - time_) : 0;
}

void Consensus::read_summary(Summary summary) {
  announced_ = announced_ || summary[0] > 0;
  shares_steps_ = shares_steps_ || summary[1] > 0;
  time_ += summary[2];
}

void Consensus::reach_if_announced() {
  if (announced_) exchange();
}

void Consensus::exchange() {
  announced_ = false;
  outgoing_.time = now();
  const std::vector<Requests> all = from_all(group_, "a safe point", std::exchange(outgoing_, {}));
  time_ = all.front().time;
  for (const Requests& requests : all) {
    for (const auto& [reason, wanted] : requests.stops) apply_stop(reason, wanted);
    for (const Save& save : requests.saves) {
      if (std::ranges::count(saver_.requests(), save.path, &SaveRequest::path) > 0) continue;
      saver_.request({{.path = save.path,
                       .replaces = save.replaces,
                       .trained_only = save.trained_only,
                       .weights_only = save.weights_only},
                      save.epoch});
    }
    if (signal_ == 0) signal_ = requests.signal;
    shares_steps_ = shares_steps_ || requests.shares_steps;
  }
}

std::map<std::string, bool> Consensus::pending_stops() const {
  std::map<std::string, bool> stops;
  for (auto& one : from_all(group_, "saving a checkpoint", own_.stops)) stops.merge(one);
  return stops;
}

}  // namespace fulgur::detail
