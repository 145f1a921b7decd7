#pragma once

#include <map>
#include <string>

#include "formats/zip.h"
#include "models/pt2_program.h"

namespace fulgur::detail {

/// Writes what `torch.export.load` and `Pt2Archive` read. A tensor is stored once, however many names it has.
class Pt2Writer {
 public:
  explicit Pt2Writer(Sink sink) : zip_(std::move(sink)) {}

  void add(Pt2Part part, const Pt2Program& program);
  void add(const std::string& record, const Value& json);
  void finish();

 private:
  /// Stores those that are new as `folder`/`stem`_N, and returns the JSON that lists them all.
  Value add_tensors(const std::vector<Pt2Program::Stored>& tensors, const std::string& folder, const std::string& stem);

  struct Written {
    std::string record;
    /// It keeps another from getting the same address.
    at::Tensor tensor;
  };

  ZipWriter zip_;
  std::map<std::string, Written> written_;
};

}  // namespace fulgur::detail
