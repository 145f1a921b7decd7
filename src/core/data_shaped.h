#pragma once

#include <c10/util/FunctionRef.h>

#include <fulgur/core/context.h>

namespace fulgur::detail {

/// Training batches, before they have gone to the device.
struct TrainingSample {
  /// `own_rank` counts the ranks whose work this process does.
  using Visit = c10::function_ref<void(const AnyBatch& batch, const Step& step, std::int64_t own_rank)>;

  /// Whether they are all of the data. Otherwise they are each rank's first batch.
  bool is_whole;
  c10::function_ref<void(Visit)> for_each;
};

/// The side of a module that has tensors whose sizes come from the data, or from the weights that it is given.
class DataShaped {
 public:
  virtual bool has_shapes() const = 0;
  /// Before the `state_dict` `weights` is loaded.
  virtual void take_shapes(const State& weights, Context& context) = 0;
  /// Collective. At the start of each fit, once its weights have been loaded.
  virtual void adapt_to(const TrainingSample& sample, Context& context) = 0;

 protected:
  ~DataShaped() = default;
};

}  // namespace fulgur::detail
