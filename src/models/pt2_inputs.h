#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "libtorch/models/placement.h"
#include "libtorch/models/size_expression.h"
#include "models/pt2_schema.h"

namespace fulgur::detail {

/// What an exported program asks of its inputs. Its ops were chosen for these shapes, and on others they may well run
/// and compute something else than Python's code does.
class Pt2Inputs {
 public:
  Pt2Inputs(const Pt2Json& program, const std::vector<std::string>& names);

  /// The input at `place` may be undefined from now on.
  void make_optional(std::size_t place) { expected_.at(place).is_optional = true; }

  /// Throws unless `given` fit. Returns them in the types that the program expects.
  std::vector<at::Tensor> accept(const std::vector<at::Tensor>& given, const ModelPlacement& placement);

  /// Conditions of the file that can't be checked here.
  const std::vector<std::string>& unchecked() const { return unchecked_; }

 private:
  /// `factor * symbol + offset`. A fixed size has no symbol.
  struct Size {
    std::string symbol{};
    std::int64_t factor = 0;
    std::int64_t offset = 0;
  };

  struct Expected {
    std::string name;
    at::ScalarType dtype;
    std::vector<Size> sizes;
    bool is_optional = false;
  };

  struct Range {
    std::int64_t min;
    std::int64_t max;
  };

  static Size read_size(const Pt2Json& size);
  void read_guards(const Pt2Json& guards);
  /// Why a dimension can't have this size, if it can't. Binds its symbol otherwise.
  std::string objection(const Size& expected, std::int64_t size, SizeExpression::Variables& known) const;
  void check_shapes(const std::vector<at::Tensor>& given) const;

  std::vector<Expected> expected_;
  std::map<std::string, Range> ranges_;
  std::vector<std::pair<std::string, SizeExpression>> guards_;
  std::vector<std::string> unchecked_;
  /// The shapes that passed last, which most batches have again.
  std::vector<at::DimVector> passed_;
  std::mutex passed_mutex_;
};

}  // namespace fulgur::detail
