#pragma once

#include <map>
#include <string>

#include "formats/zip.h"
#include "models/pt2_schema.h"

namespace fulgur::detail {

/// PyTorch sees only the `Model`. A file of `export_model` also has the programs that it was made from.
enum class Pt2Part { Model, Training, Evaluation };

/// Where a part is in the archive.
struct Pt2Records {
  static constexpr const char* weights_folder = "data/weights/";
  static constexpr const char* constants_folder = "data/constants/";

  std::string program;
  /// They list its tensors, which are in those folders.
  std::string weights;
  std::string constants;
};

Pt2Records records_of(Pt2Part part);

/// The program and the tensors in a file of `torch.export.save`. Errors speak of "it".
class Pt2Archive {
 public:
  /// Whether `zip` is such a file, of any age.
  static bool matches(const ZipReader& zip);

  Pt2Archive(Input& input, ZipReader& zip, Pt2Part part = Pt2Part::Model);

  Pt2Json program() const { return Pt2Json(program_); }

  /// The names in the model's `state_dict`, each with whether it is a parameter's. Those come first.
  std::vector<std::pair<std::string, bool>> weights() const;
  /// The shape, type and device of a parameter, buffer or constant, by its name in Python.
  Pt2Json metadata(const std::string& name) const { return stored(name).payload["tensor_meta"]; }
  /// Its values, on the CPU. Tied names give the same tensor.
  at::Tensor read(const std::string& name);

 private:
  struct Stored {
    std::string folder;
    Pt2Json payload;
  };

  const ZipReader::Record& record(const std::string& name) const;
  Value read_json(const std::string& name);
  const Stored& stored(const std::string& name) const;
  void read_into(const at::Tensor& tensor, const ZipReader::Record& from);

  Input& input_;
  ZipReader& zip_;
  Value program_;
  Value weights_;
  Value constants_;
  std::map<std::string, Stored> stored_;
  /// By record, offset, sizes and strides.
  std::map<std::string, at::Tensor> read_;
};

}  // namespace fulgur::detail
