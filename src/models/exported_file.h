// What a file of `export_model` has beside the program that everyone runs.
#pragma once

#include <filesystem>

#include "models/pt2_program.h"

namespace fulgur::detail {

/// One of the "extra files" of `torch.export.load` and `torch.jit.load`.
inline constexpr const char* metadata_file = "fulgur.json";
inline constexpr std::int64_t metadata_format = 1;
/// Like the programs that it goes with, it is lost if Python saves the model again.
inline constexpr const char* options_record = "fulgur/options.json";

/// All are null or false for any other file, and for one that can't be opened.
struct ExportedFile {
  static ExportedFile read(const std::filesystem::path& path);

  /// See `LoadedModel::metadata`.
  Value metadata{};
  /// Those of the `SupervisedModule` that say what it computes.
  Value options{};
  bool has_training = false;
  bool has_evaluation = false;
};

/// One graph of a loaded model, on the disk.
struct ModelFile {
  /// Throws unless it is a .pt2 file.
  Pt2Program program(const State& weights) const;
  /// The weights in it that the `state_dict` `known` lacks.
  State weights_other_than(const State& known) const;

  std::filesystem::path path;
  Pt2Part part = Pt2Part::Model;
};

}  // namespace fulgur::detail
