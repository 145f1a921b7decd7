#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <fulgur/core/callback.h>

namespace fulgur {

enum class WriteInterval { Batch, Epoch };

struct PredictionWriterOptions {
  /// Where the files go. Empty, each call has a folder of its own in that of the run: `predictions/`, `predictions_1/`
  /// and so on.
  std::filesystem::path dirpath{};
  /// A file for each batch, by the rank that predicted it, or at the end one for each loader, by rank 0.
  WriteInterval write_interval = WriteInterval::Batch;
};

/// Stores what `predict_step` returns, in files that `load_file` and `torch.load` read: `predictions-L-BBBBBB.pt` for
/// batch B of loader L, or `predictions-L.pt` with a list of all its batches. Their names and order don't depend on the
/// number of ranks. They replace those in a `dirpath` only once all are written. A folder whose predictions are not
/// whole has a file `UNFINISHED`.
class PredictionWriter : public Callback {
 public:
  using Options = PredictionWriterOptions;

  explicit PredictionWriter(Options options = {}) : options_(std::move(options)) {}

  /// That of the latest call.
  const std::filesystem::path& folder() const { return folder_; }

  void on_predict_start(Context& context, const Event& event) override;
  void on_predict_batch_end(Context& context, const Event& event) override;
  void on_predict_epoch_end(Context& context, const Event& event) override;
  void on_exception(Context& context, const Event& event) override;

 protected:
  /// What to store of a batch. By default, the list of the tensors and vectors of strings in `event.prediction`.
  virtual State content(Context& context, const Event& event) const;

 private:
  void claim_folder(Context& context);
  void save(const State& predictions, const std::string& name);
  void collect_from_other_disks(Context& context) const;
  void publish() const;

  Options options_;
  std::filesystem::path folder_;
  /// Where the files are written, and a lock on that. It is hidden in a `dirpath`, and otherwise the folder itself.
  std::filesystem::path workplace_;
  std::shared_ptr<void> lock_;
  /// The names of this rank's files.
  std::vector<std::string> written_;
  /// By loader and batch.
  std::map<std::pair<std::int64_t, std::int64_t>, State> kept_;
};

}  // namespace fulgur
