#include "data/combined_position.h"

#include "base/messages.h"

namespace fulgur::detail {

void CombinedPosition::start_epoch() {
  for (Place& place : places_) place.passes = place.samples = 0;
}

State CombinedPosition::state_dict() const {
  State::List loaders;
  bool is_whole = true;
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const Place& place = places_[i];
    const StreamTraits* traits = parts_[i]->stream();
    State own = place.kept || traits == nullptr ? place.kept.value_or(State()) : traits->stream->state_dict();
    if (traits) {
      const bool is_nested = dynamic_cast<const CombinedPosition*>(traits->stream.get()) != nullptr;
      is_whole = is_whole && !own.is_null() && (!is_nested || is_complete(own));
    }
    loaders.emplace_back(
        State::Dict{{"passes", place.passes}, {"samples", place.samples}, {"position", std::move(own)}});
  }
  return State::Dict{{"loaders", std::move(loaders)}, {"is_complete", is_whole}};
}

void CombinedPosition::load_state_dict(const State& state) {
  const State::List& loaders = state.at("loaders").items();
  require(loaders.size() == places_.size(),
          "CombinedLoader: the saved position is that of {} loaders, and there are {}.", loaders.size(),
          places_.size());
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const State& own = loaders[i].at("position");
    places_[i] = {.passes = loaders[i].at("passes").as<std::int64_t>(),
                  .samples = loaders[i].at("samples").as<std::int64_t>(),
                  .kept = own.is_null() ? std::nullopt : std::optional<State>(own)};
    require(places_[i].passes >= 0 && places_[i].samples >= 0, "CombinedLoader: the saved position is damaged.");
  }
}

bool CombinedPosition::is_complete(const State& state) { return state.at("is_complete").as<bool>(); }

}  // namespace fulgur::detail
