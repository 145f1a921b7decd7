#include "loops/consensus.h"

#include <algorithm>

#include "base/clock.h"
#include "distributed/access.h"
#include "launch/signals.h"

namespace fulgur::detail {

void Consensus::request_stop(std::string_view reason, bool wanted) {
  const std::string key(reason);
  if (group_.size() == 1) return apply_stop(key, wanted);
  if (cursor_.stop_requests.contains(key) == wanted) {
    own_.stops.erase(key);
  } else {
    own_.stops[key] = wanted;
  }
}

void Consensus::apply_stop(const std::string& reason, bool wanted) {
  if (wanted) {
    cursor_.stop_requests.insert(reason);
  } else {
    cursor_.stop_requests.erase(reason);
  }
}

void Consensus::request_save(SaveRequest request) {
  if (group_.size() == 1) return saver_.request(std::move(request));
  own_.saves.push_back({std::filesystem::absolute(request.path).lexically_normal(), request.weights_only, request.epoch,
                        std::move(request.replaces)});
}

int Consensus::signal() const { return group_.size() == 1 && listening_ ? SignalScope::received() : signal_; }

double Consensus::time() const { return group_.size() == 1 ? now() : time_; }

void Consensus::seal() {
  for (const auto& [reason, wanted] : std::exchange(own_.stops, {})) sealed_.stops[reason] = wanted;
  std::ranges::move(std::exchange(own_.saves, {}), std::back_inserter(sealed_.saves));
  sealed_.signal = listening_ ? SignalScope::received() : 0;
  sealed_.shares_steps = own_.shares_steps;
}

void Consensus::reach() {
  if (group_.size() == 1) return;
  seal();
  exchange();
}

void Consensus::speak(Words words) {
  seal();
  words[0] = !sealed_.stops.empty() || !sealed_.saves.empty() || sealed_.signal != 0 ? 1 : 0;
  words[1] = sealed_.shares_steps ? 1 : 0;
  words[2] = group_.rank() == 0 ? static_cast<float>(now() - time_) : 0;
}

void Consensus::hear(Words words) {
  announced_ = announced_ || words[0] > 0;
  shares_steps_ = shares_steps_ || words[1] > 0;
  time_ += words[2];
}

void Consensus::reach_if_announced() {
  if (announced_) exchange();
}

void Consensus::exchange() {
  announced_ = false;
  sealed_.time = now();
  const std::vector<News> all = from_all(group_, "a safe point", std::exchange(sealed_, {}));
  time_ = all.front().time;
  for (const News& news : all) {
    for (const auto& [reason, wanted] : news.stops) apply_stop(reason, wanted);
    for (const Save& save : news.saves) {
      if (std::ranges::count(saver_.requests(), save.path, &SaveRequest::path) > 0) continue;
      saver_.request(
          {.path = save.path, .weights_only = save.weights_only, .epoch = save.epoch, .replaces = save.replaces});
    }
    if (signal_ == 0) signal_ = news.signal;
    shares_steps_ = shares_steps_ || news.shares_steps;
  }
}

State Consensus::state_dict() const {
  std::map<std::string, bool> stops;
  for (auto& one : from_all(group_, "saving a checkpoint", own_.stops)) stops.merge(one);
  return State::of(stops);
}

void Consensus::load_state_dict(const State& state) {
  for (const auto& [reason, wanted] : state.as<std::map<std::string, bool>>()) request_stop(reason, wanted);
}

}  // namespace fulgur::detail
