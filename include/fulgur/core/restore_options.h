#pragma once

namespace fulgur {

/// What `fit` takes from the checkpoint at `ckpt_path`, besides the weights.
struct RestoreOptions {
  /// The callbacks' state, such as a ranking, a count of patience or an average of the weights.
  bool callbacks = true;
  /// The optimizers' rates and other options, but for those that you have changed. Off, all start as they are set now.
  bool optimizer_options = true;
  /// The optimizers' state, such as Adam's moments. Off, their options aren't restored either.
  bool optimizers = true;
  /// The epoch, the step, the place in the data, the random state and the logs. Off, it is a new run.
  bool position = true;
  /// Where the schedulers stand. Off, they start over.
  bool schedulers = true;
};

}  // namespace fulgur
