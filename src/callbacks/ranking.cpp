#include "callbacks/ranking.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "optim/score.h"

namespace fulgur::detail {

using Ranked = ModelCheckpoint::Ranked;

Ranking::const_iterator best_of(const Ranking& ranking, Mode mode) {
  return std::ranges::min_element(
      ranking, [mode](double a, double b) { return is_better(a, b, mode); }, &Ranked::score);
}

Ranking::const_iterator worst_of(const Ranking& ranking, Mode mode) {
  return best_of(ranking, mode == Mode::Min ? Mode::Max : Mode::Min);
}

Ranking abridged(const Ranking& ranking, Mode mode) {
  constexpr std::size_t best_few = 10;
  if (ranking.size() <= best_few + 1) return ranking;
  std::vector<std::size_t> places(ranking.size() - 1);
  std::iota(places.begin(), places.end(), 0);
  std::ranges::nth_element(places, places.begin() + best_few, [&](std::size_t a, std::size_t b) {
    return ranking[a].score == ranking[b].score ? a < b : is_better(ranking[a].score, ranking[b].score, mode);
  });
  places.resize(best_few);
  std::ranges::sort(places);
  Ranking few;
  for (const std::size_t place : places) few.push_back(ranking[place]);
  few.push_back(ranking.back());
  return few;
}

State encode(const OwnEntry& entry) {
  return State::Dict{
      {"ranking_id", entry.ranking_id}, {"number", entry.number}, {"name", entry.name}, {"score", entry.score}};
}

OwnEntry decode_own_entry(const State& state) {
  return {.ranking_id = state.at("ranking_id").as<std::int64_t>(),
          .number = state.at("number").as<std::int64_t>(),
          .name = state.at("name").as<std::string>(),
          .score = state.at("score").as<double>()};
}

Ranking completed(const Ranking& ranking, const CheckpointFinder::Folder& folder, std::int64_t ranking_id,
                  std::int64_t count) {
  std::map<std::int64_t, Ranked> by_number;
  CheckpointFinder({folder}).for_each([&](const Checkpoint& file) {
    if (!file.state().find("callbacks")) return;
    for (const auto& [key, state] : file.state().at("callbacks").entries()) {
      if (!state.find("newest_ranked")) continue;
      const OwnEntry entry = decode_own_entry(state.at("newest_ranked"));
      if (entry.ranking_id == ranking_id && entry.number < count && file.path() == folder.path / entry.name)
        by_number[entry.number] = {file.path(), entry.score};
    }
  });
  Ranking whole;
  for (auto& [number, ranked] : by_number) whole.push_back(std::move(ranked));
  whole.push_back(ranking.back());  // Its file may be yet to be written.
  return whole;
}

}  // namespace fulgur::detail
