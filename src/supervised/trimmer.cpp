#include "supervised/trimmer.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "supervised/placing.h"

namespace fulgur::detail {
namespace {

/// An export takes every size that varies to be 2 or more.
constexpr std::int64_t shortest_length = 2;

}  // namespace

Trimmer::Trimmer(SupervisedBatch samples, const SupervisedBatch& example, const FileDataModuleOptions& options,
                 const ModelNeeds& needs)
    : multiple_(options.trim_multiple) {
  const auto named = std::ranges::find(samples.input_names, options.trim);
  require(named != samples.input_names.end(),
          "FileDataModule: data.trim is {:?}, which is none of the input arrays [{}]. Name the one that has zeros for "
          "padding.",
          options.trim, join(samples.input_names));
  const at::Tensor mask = samples.inputs[named - samples.input_names.begin()];
  require(
      mask.dim() == 2 && mask.size(1) > 0,
      "FileDataModule: data.trim is {:?}, which has the shape {}. Name an array with a row of tokens for each sample.",
      options.trim, mask.sizes());
  width_ = mask.size(1);
  const at::Tensor is_padded = mask.select(1, -1).to(at::kDouble) == 0;
  if (!is_padded.any().item<bool>()) {
    inform("no row of {:?} ends with a zero, so there is nothing to trim.", options.trim);
    return;
  }
  for (const at::Tensor* array : tensors_in(samples)) {
    std::optional<double>& padding = paddings_.emplace_back();
    if (array->dim() < 2 || array->size(1) != width_) continue;
    const at::Tensor ends = array->select(1, -1).to(at::kDouble).index({is_padded});
    padding = std::get<0>(ends.flatten().mode()).item<double>();
  }
  if (!samples.target.defined() || !paddings_[samples.inputs.size()]) return;
  if (const std::vector<std::int64_t> shape = needs.shape_of_scores(example); shape.size() == 3)
    avoided_lengths_ = {shape[1], shape[2]};
}

void Trimmer::trim(SupervisedBatch& batch) const {
  const std::vector<at::Tensor*> arrays = tensors_in(batch);
  std::int64_t length = shortest_length;
  for (std::size_t i = 0; i < paddings_.size(); ++i) {
    if (!paddings_[i]) continue;
    const at::Tensor used = arrays[i]->to(at::kDouble).ne(*paddings_[i]).any(0).view({width_, -1}).any(1).nonzero();
    if (used.numel() > 0) length = std::max(length, used.max().item<std::int64_t>() + 1);
  }
  length += (multiple_ - length % multiple_) % multiple_;
  while (std::ranges::count(avoided_lengths_, length) > 0) length += multiple_;
  for (std::size_t i = 0; length < width_ && i < paddings_.size(); ++i) {
    if (paddings_[i]) *arrays[i] = arrays[i]->narrow(1, 0, length).contiguous();
  }
}

}  // namespace fulgur::detail
