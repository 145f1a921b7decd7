#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <fulgur/base/value.h>

namespace fulgur {

/// How a call of `fit`, `validate`, `test` or `predict` ended.
enum class Status { Success, Failed, Interrupted };

/// A picture with one byte for each channel of each pixel.
struct Image {
  /// Row after row from the top, with the channels of a pixel side by side.
  std::vector<std::uint8_t> bytes{};
  /// 1 is grey, 2 grey and alpha, 3 RGB, and 4 RGBA.
  std::int64_t channels = 3;
  /// In pixels.
  std::int64_t height = 0;
  /// In pixels.
  std::int64_t width = 0;
};

/// Stores what a run logs. Derive from it and pass it to `Trainer::add`. All calls come from the Trainer's thread.
class Logger {
 public:
  virtual ~Logger() = default;

  /// One row of values. Several rows may have the same step.
  virtual void log_metrics(const Scalars& metrics, std::int64_t step) = 0;

  /// What the module and the data module gave to `save_hyperparameters`, as a `Dict`, at the start of each call of the
  /// Trainer.
  virtual void log_hyperparams(const Value& /*hparams*/) {}

  /// A logger that has no place for text, histograms or images ignores them.
  virtual void log_text(std::string_view /*key*/, std::string_view /*text*/, std::int64_t /*step*/) {}
  virtual void log_histogram(std::string_view /*key*/, std::span<const double> /*values*/, std::int64_t /*step*/) {}
  virtual void log_image(std::string_view /*key*/, const Image& /*image*/, std::int64_t /*step*/) {}

  /// The end of each call of the Trainer, also after an exception: write out whatever is buffered. Logging may go on
  /// afterwards.
  virtual void finalize(Status /*status*/) {}

  /// `Trainer::add` tells it the Trainer's `default_root_dir`, for use unless its own options name a place.
  virtual void set_default_root_dir(const std::filesystem::path& /*folder*/) {}

  /// The folder of this run, if the logger has one.
  virtual std::optional<std::filesystem::path> log_dir() { return std::nullopt; }

  /// The folders of runs that this one might continue, where the `ckpt_path` "last" looks for checkpoints.
  virtual std::vector<std::filesystem::path> earlier_log_dirs() {
    const auto own = log_dir();
    return own ? std::vector{*own} : std::vector<std::filesystem::path>();
  }

  /// How far the log has come, for a checkpoint; null if there is nothing to keep.
  virtual Value state_dict() { return {}; }

  /// A run resumes from that point, and will log again whatever followed it.
  virtual void load_state_dict(const Value& /*state*/) {}
  /// In place of that, when a run goes back to a checkpoint that later ones have followed. Override it to leave the
  /// earlier log whole, and go on in a new one.
  virtual void branch_from(const Value& state) { load_state_dict(state); }
};

}  // namespace fulgur
