#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <utility>

#include <fulgur/core/callback.h>

namespace fulgur {

enum class WriteInterval { Batch, Epoch };

struct PredictionWriterOptions {
  /// Where the files go. Empty, it is `predictions/` in the run's folder.
  std::filesystem::path dirpath{};
  /// A file for each batch, by the rank that predicted it, or at the end one for each loader, by rank 0.
  WriteInterval write_interval = WriteInterval::Batch;
};

/// Stores what `predict_step` returns, in files that `load_file` and `torch.load` read: `predictions-L-BBBBBB.pt` for
/// batch B of loader L, or `predictions-L.pt` with a list of all its batches. They replace those of an earlier call,
/// and their names and order don't depend on the number of ranks.
class PredictionWriter : public Callback {
 public:
  using Options = PredictionWriterOptions;

  explicit PredictionWriter(Options options = {}) : options_(std::move(options)) {}

  void on_predict_start(Context& context, const Event& event) override;
  void on_predict_batch_end(Context& context, const Event& event) override;
  void on_predict_epoch_end(Context& context, const Event& event) override;

 protected:
  /// What to store of a batch. By default, the list of the tensors and vectors of strings in `event.prediction`.
  virtual State content(Context& context, const Event& event) const;

 private:
  Options options_;
  std::filesystem::path folder_;
  /// By loader and batch.
  std::map<std::pair<std::int64_t, std::int64_t>, State> kept_;
};

}  // namespace fulgur
