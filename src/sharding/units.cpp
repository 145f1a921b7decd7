#include "sharding/units.h"

#include <algorithm>
#include <set>

#include "base/messages.h"
#include "distributed/access.h"

namespace fulgur::detail {
namespace {

/// The one in use, the one that is on its way, and the one before: an op may well go back to that.
constexpr std::size_t most_units_held = 3;

}  // namespace

void Units::Unit::release() {
  if (gathering) gathering->finish();
  gathering.reset();
  whole.clear();
}

Units::Units(Mesh mesh, std::vector<PlannedUnit> plan, bool keeps_all) : mesh_(std::move(mesh)), keeps_all_(keeps_all) {
  for (PlannedUnit& planned : plan) {
    Unit& unit = units_.emplace_back(Unit{std::move(planned)});
    for (const auto& [name, parameter] : unit.plan.parameters) {
      places_[Deferred::of<ShardedStorage>(parameter)] = {std::ssize(units_) - 1, unit.shards.size()};
      unit.shards.push_back(Deferred::of<ShardedStorage>(parameter));
      storages_.push_back(parameter.storage());
    }
  }
}

std::string Units::describe(const Request& request) const {
  const std::string& first = units_.at(request.units.front()).plan.parameters.front().first;
  return text("{} {:?}", request.kind == Request::Kind::Gather ? "fetches" : "averages the gradient of", first);
}

Units::Request Units::agree(Request::Kind kind, std::vector<std::int64_t> units) const {
  const std::vector<Request> all =
      from_all(mesh_.all, "using sharded weights", Request{kind, std::move(units), changes_});
  const auto has_work = [](const Request& request) { return request.kind != Request::Kind::Nothing; };
  const auto first = std::ranges::find_if(all, has_work);
  std::set<std::int64_t> left;
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    const Request& other = all[rank];
    require(other.changes == all.front().changes,
            "Trainer: ranks 0 and {} have changed their sharded weights a different number of times. Change and read "
            "weights on all ranks alike.",
            rank);
    if (!has_work(other)) {
      left.insert(other.units.begin(), other.units.end());
    } else if (other.kind != first->kind || other.units != first->units) {
      fail(
          "Trainer: the ranks run different blocks of a sharded model: rank {} {}, and rank {} {}. Run the same "
          "blocks, and read the same weights, on all ranks.",
          first - all.begin(), describe(*first), rank, describe(other));
    }
  }
  return first == all.end() ? Request{Request::Kind::Nothing, {left.begin(), left.end()}, changes_} : *first;
}

void Units::start_gathering(const std::vector<std::int64_t>& units) {
  for (const std::int64_t index : units) {
    for (; !keeps_all_ && recent_.size() >= most_units_held; recent_.pop_front()) units_[recent_.front()].release();
    units_[index].release();
    units_[index].gathering.emplace(mesh_, units_[index].shards);
    std::erase(recent_, index);
    recent_.push_back(index);
  }
}

at::Tensor Units::gather(const ShardedStorage& shard, Direction direction) {
  const auto place = places_.find(&shard);
  if (place == places_.end()) return {};
  const auto [index, member] = place->second;
  Unit& unit = units_[index];
  if (std::erase(recent_, index) > 0) recent_.push_back(index);
  if (unit.whole.empty()) {
    std::vector<std::int64_t> wanted;
    const std::int64_t next = index + (direction == Direction::Backward ? -1 : 1);
    if (!unit.is_wanted()) wanted.push_back(index);
    if (direction != Direction::None && next >= 0 && next < std::ssize(units_) && !units_[next].is_wanted())
      wanted.push_back(next);
    if (!wanted.empty()) start_gathering(agree(Request::Kind::Gather, wanted).units);
    unit.whole = std::exchange(unit.gathering, std::nullopt)->finish();
  }
  return unit.whole[member];
}

void Units::forget(const ShardedStorage& shard) {
  const auto place = places_.find(&shard);
  if (place == places_.end()) return;
  ++changes_;
  units_[place->second.first].release();
  std::erase(recent_, place->second.first);
}

void Units::ask_to_average(std::size_t unit) { agree(Request::Kind::Average, {static_cast<std::int64_t>(unit)}); }

void Units::serve(const Average& average, std::vector<std::int64_t> unaveraged) {
  for (bool is_last = false; !is_last;) {
    const Request request = agree(Request::Kind::Nothing, unaveraged);
    is_last = request.kind == Request::Kind::Nothing;
    if (request.kind == Request::Kind::Gather) {
      start_gathering(request.units);
      continue;
    }
    require(average || request.units.empty(),
            "Trainer: another rank averages gradients while this one evaluates. Give all the same options.");
    for (const std::int64_t unit : request.units) {
      average(unit);
      std::erase(unaveraged, unit);
    }
  }
  if (!keeps_all_) release_all();
}

void Units::release_all() {
  for (; !recent_.empty(); recent_.pop_front()) units_[recent_.front()].release();
}

}  // namespace fulgur::detail
