#pragma once

#include <cstdint>
#include <vector>

#include <fulgur/data/source.h>

namespace fulgur::detail {

/// Where each loader of a combination stands. To the Trainer, it is the state of one stream.
class CombinedPosition final : public Stateful {
 public:
  struct Place {
    /// The passes that the loader has finished in this epoch, and the samples that all ranks have taken of the next.
    std::int64_t passes = 0;
    std::int64_t samples = 0;
    /// The loader's own position, unless its stream can be asked for that. A stream can't while a worker reads it, or
    /// until it has been given a restored one.
    std::optional<State> kept{};
  };

  explicit CombinedPosition(std::vector<SourcePtr> parts) : parts_(std::move(parts)), places_(parts_.size()) {}

  Place& operator[](std::size_t index) { return places_[index]; }

  /// Only the streams stay where they are.
  void start_epoch();

  State state_dict() const override;
  void load_state_dict(const State& state) override;

  /// Whether `state` has the position of every stream.
  static bool is_complete(const State& state);

 private:
  std::vector<SourcePtr> parts_;
  std::vector<Place> places_;
};

}  // namespace fulgur::detail
