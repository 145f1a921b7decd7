#pragma once

#include <filesystem>
#include <memory>

#include <fulgur/core/callback.h>

namespace fulgur {

namespace detail {
class Spool;
}

/// Writes all predictions into one file, in the order of the data on any number of ranks. The extension chooses the
/// format: a table as `.csv` or `.tsv`, or arrays as `.npy`, `.npz`, `.pt` or `.safetensors`. The file appears whole or
/// not at all, and until then the predictions wait on the disk.
///
/// For a `SupervisedModule` it has the ids, the predicted classes or amounts, and the probabilities. For any other
/// module, it has the tensors and vectors of strings that `predict_step` returns. A `FileDataModule` gives the
/// columns and classes their names, and none of its files is ever replaced.
class PredictionFile : public Callback {
 public:
  explicit PredictionFile(const std::filesystem::path& path);
  ~PredictionFile() override;

  void on_predict_start(Context& context, const Event& event) override;
  void on_predict_batch_end(Context& context, const Event& event) override;
  void on_predict_epoch_end(Context& context, const Event& event) override;
  void on_exception(Context& context, const Event& event) override;

 private:
  void check_is_no_input(Context& context) const;

  std::filesystem::path path_;
  /// This rank's batches.
  std::unique_ptr<detail::Spool> own_;
};

}  // namespace fulgur
