#include <fulgur/core/context.h>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"
#include "state/deferred.h"

namespace fulgur {
namespace {

template <class Item>
const Item& pick(const std::vector<Item>& items, std::size_t index, std::string_view kind) {
  detail::require(index < items.size(),
                  "Context: asked for {0} {1}, but there are {2}. They exist during fit, once configure_optimizers has "
                  "returned them, and count from 0.",
                  kind, index, items.size());
  return items[index];
}

}  // namespace

optim::Optimizer& Context::optimizer(std::size_t index) const {
  return *pick(optimization().optimizers(), index, "optimizer");
}

optim::Scheduler& Context::scheduler(std::size_t index) const {
  return *pick(optimization().schedules(), index, "scheduler").scheduler;
}

void Context::log_text(std::string_view name, std::string_view text) const {
  for (const auto& logger : loggers()) logger->log_text(name, text, global_step());
}

void Context::log_histogram(std::string_view name, const at::Tensor& values) const {
  detail::require(values.defined(), "log_histogram: the tensor for {:?} is undefined. Pass one that has values.", name);
  const at::Tensor whole = detail::fetched(values);  // Ranks without loggers have their part in that.
  if (loggers().empty()) return;
  const at::Tensor plain = whole.detach().to_dense().cpu().to(at::kDouble).contiguous();
  const std::span numbers(plain.data_ptr<double>(), plain.numel());
  for (const auto& logger : loggers()) logger->log_histogram(name, numbers, global_step());
}

void Context::log_image(std::string_view name, const at::Tensor& image) const {
  detail::require(image.dim() == 2 || (image.dim() == 3 && image.size(0) <= 4),
                  "log_image: {:?} has the shape {}. Pass [H, W], or [C, H, W] with up to 4 channels.", name,
                  image.sizes());
  const at::Tensor whole = detail::fetched(image);
  if (loggers().empty()) return;
  at::Tensor pixels = whole.detach().cpu();
  if (pixels.scalar_type() != at::kByte) pixels = (pixels.to(at::kFloat).nan_to_num().clamp(0, 1) * 255).round();
  pixels = (image.dim() == 2 ? pixels.unsqueeze(2) : pixels.movedim(0, 2)).to(at::kByte).contiguous();
  const auto* bytes = pixels.data_ptr<std::uint8_t>();
  const Image plain{.bytes = {bytes, bytes + pixels.numel()},
                    .channels = pixels.size(2),
                    .height = pixels.size(0),
                    .width = pixels.size(1)};
  for (const auto& logger : loggers()) logger->log_image(name, plain, global_step());
}

void Context::log_dict(const LogValues& values, const LogOptions& options) {
  for (const auto& [name, value] : values) log(name, value, options);
}

}  // namespace fulgur
