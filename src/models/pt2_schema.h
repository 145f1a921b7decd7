// Reading the JSON in a .pt2 file, whose schema is PyTorch's torch/_export/serde/schema.py. Errors speak of "it".
#pragma once

#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulgur/base/value.h>

namespace fulgur::detail {

/// A part of such a document. It refers to the document, and throws if that has another form than is asked for.
class Pt2Json {
 public:
  using Entry = std::pair<std::string, Pt2Json>;

  explicit Pt2Json(const Value& value) : value_(&value) {}

  const Value& value() const { return *value_; }

  /// Whether there is such a field, and it isn't null.
  bool has(std::string_view key) const;
  Pt2Json operator[](std::string_view key) const;
  std::vector<Pt2Json> items() const;
  std::vector<Entry> entries() const;
  /// The one field of a union, such as `{"as_int": 3}`.
  Entry choice() const;

  bool is_string() const { return value_->get_if<std::string>() != nullptr; }
  bool flag() const;
  std::int64_t integer() const;
  double number() const;
  const std::string& string() const;

  at::ScalarType dtype() const;
  at::Device device() const;
  at::Layout layout() const;
  at::MemoryFormat memory_format() const;
  /// Sizes or strides that are plain numbers.
  std::vector<std::int64_t> sizes() const;

 private:
  const Value* value_;
};

}  // namespace fulgur::detail
