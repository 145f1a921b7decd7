#include "data/rows.h"

#include <algorithm>
#include <cstring>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/checksum.h"
#include "base/messages.h"
#include "data/batch_ops.h"
#include "device/streams.h"
#include "libtorch/tensors.h"
#include "state/dtypes.h"

namespace fulgur::detail {
namespace {

/// Beyond this, LibTorch's threads gain more than its dispatch costs.
constexpr std::size_t most_bytes_to_copy = 1U << 20U;

bool is_plain_memory(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.layout() == at::kStrided && tensor.is_contiguous() && tensor.numel() > 0 &&
         !tensor.requires_grad() && !tensor.is_quantized() && !tensor.is_conj() && !tensor.is_neg();
}

at::Tensor select_rows(const at::Tensor& tensor, std::span<const std::int64_t> indices) {
  const std::size_t row_bytes = is_plain_memory(tensor) ? tensor.nbytes() / tensor.size(0) : 0;
  if (row_bytes == 0 || row_bytes * indices.size() > most_bytes_to_copy) {
    const at::Tensor index = at::tensor(at::IntArrayRef(indices.data(), indices.size()));
    return tensor.index_select(0, upload(index, tensor.device()));
  }
  at::DimVector shape(tensor.sizes());
  shape[0] = std::ssize(indices);
  at::Tensor rows = empty_on_cpu(shape, tensor.scalar_type());
  auto* to = static_cast<char*>(rows.mutable_data_ptr());
  const auto* from = static_cast<const char*>(tensor.const_data_ptr());
  // Shuffled rows are in no cache, and so their first bytes are all asked for at once.
  for (const std::int64_t index : indices) {
    for (std::size_t byte = 0; byte < std::min<std::size_t>(row_bytes, 256); byte += 64)
      __builtin_prefetch(from + index * row_bytes + byte);
  }
  for (std::size_t i = 0; i < indices.size(); ++i)
    std::memcpy(to + i * row_bytes, from + indices[i] * row_bytes, row_bytes);
  return rows;
}

/// Gives `batch`, a copy of the first sample, the strings of the others too.
void join_texts(const AnyBatch& batch, const std::vector<AnyBatch>& samples) {
  const std::vector<std::vector<std::string>*> columns = texts_of(batch);
  for (std::size_t row = 0; row < samples.size() && !columns.empty(); ++row) {
    const std::vector<std::vector<std::string>*> texts = texts_of(samples[row]);
    require(texts.size() == columns.size(),
            "DataLoader: can't join a sample of {} vectors of strings with one of {}. Give the loader a collate "
            "function.",
            columns.size(), texts.size());
    for (std::size_t i = 0; i < texts.size(); ++i) {
      const std::size_t wanted = columns[i]->empty() ? 0 : 1;
      require(texts[i]->size() == wanted,
              "DataLoader: a sample's vector has {} strings rather than {}. Give each sample one, or give the loader a "
              "collate function.",
              texts[i]->size(), wanted);
      if (row > 0 && wanted > 0) columns[i]->push_back(texts[i]->front());
    }
  }
}

}  // namespace

Rows::Rows(AnyBatch rows, std::string_view owner) : tensors_(std::move(rows)) {
  if (const auto type = first_non_column(tensors_)) {
    fail(
        "{}: rows in memory may hold only tensors and vectors of strings, and these hold a {}. Put it into one of "
        "those, or derive from fulgur::Dataset.",
        owner, *type);
  }
  const std::vector<at::Tensor> tensors = tensors_.tensors();
  require(!tensors.empty(), "{}: the rows hold no tensor. Fill them before you pass them.", owner);
  for (const at::Tensor& tensor : tensors) {
    require(tensor.dim() > 0, "{}: one of the rows' tensors has no dimensions. Give each one row a sample.", owner);
    require(tensor.size(0) == tensors[0].size(0),
            "{}: one of the rows' tensors has {} rows and another {}. Give each one row a sample.", owner,
            tensors[0].size(0), tensor.size(0));
  }
  size_ = tensors[0].size(0);
  for (std::vector<std::string>* texts : texts_of(tensors_)) {
    require(texts->empty() || std::ssize(*texts) == size_,
            "{}: the tensors have {} rows, and a vector beside them has {} strings. Give it one string a sample.",
            owner, size_, texts->size());
    texts_.push_back(std::exchange(*texts, {}));
  }
}

// Machines may round differently in preparing the same data, so this takes only the upper bits of floats.
std::uint32_t Rows::glimpse() const {
  constexpr std::int64_t most_rows = 16;
  constexpr std::int64_t most_elements = 8;
  std::uint32_t checksum = 0;
  for (const at::Tensor& tensor : tensors_.tensors()) {
    if (!is_plain_memory(tensor) || tensor.is_complex()) continue;
    const at::Tensor few =
        tensor.view({size_, -1}).slice(0, 0, size_, 1 + size_ / most_rows).slice(1, 0, most_elements);
    checksum = crc32_of(bytes_of((few.is_floating_point() ? few.to(at::kBFloat16) : few).contiguous()), checksum);
  }
  return checksum;
}

AnyBatch Rows::gather(std::span<const std::int64_t> indices) const {
  AnyBatch batch = BatchAccess::copy(tensors_);
  auto column = texts_.begin();
  const auto select_texts = [&](std::vector<std::string>& selected) {
    const std::vector<std::string>& all = *column++;
    if (all.empty()) return;
    selected.reserve(indices.size());
    for (const std::int64_t index : indices) selected.push_back(all[index]);
  };
  BatchAccess::walk(
      batch, [&](at::Tensor& tensor) { tensor = select_rows(tensor, indices); }, select_texts,
      [](const std::type_info&, std::span<const std::byte>) {});
  return batch;
}

AnyBatch stack_rows(const std::vector<AnyBatch>& samples) {
  if (const auto type = first_non_column(samples.front())) {
    fail(
        "DataLoader: only tensors and vectors of strings can be joined into a batch, and a sample holds a {}. Put it "
        "into one of those, or give the loader a collate function.",
        *type);
  }
  const std::vector<at::Tensor> first = samples.front().tensors();
  std::vector<std::vector<at::Tensor>> columns(first.size());
  for (const AnyBatch& sample : samples) {
    std::vector<at::Tensor> tensors = sample.tensors();
    require(tensors.size() == first.size(),
            "DataLoader: can't stack a sample of {} tensors with one of {}. Give the loader a collate function.",
            first.size(), tensors.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      require(tensors[i].sizes() == first[i].sizes(),
              "DataLoader: can't stack samples whose tensors have the shapes {} and {}. Give the loader a collate "
              "function that pads or crops them.",
              first[i].sizes(), tensors[i].sizes());
      columns[i].push_back(std::move(tensors[i]));
    }
  }
  auto column = columns.begin();
  AnyBatch batch = map_tensors(samples.front(), [&](const at::Tensor&) { return at::stack(*column++); });
  join_texts(batch, samples);
  return batch;
}

}  // namespace fulgur::detail
