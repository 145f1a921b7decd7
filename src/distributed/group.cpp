#include <fulgur/distributed/group.h>

#include <algorithm>
#include <numeric>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"
#include "distributed/access.h"
#include "distributed/channel.h"
#include "state/dtypes.h"

namespace fulgur {

Group::Group(std::shared_ptr<detail::Channel> channel)
    : channel_(std::move(channel)), rank_(channel_->rank()), size_(std::ssize(channel_->members())) {}

at::Tensor Group::all_reduce(const at::Tensor& tensor, Reduce reduce) const {
  detail::require(tensor.defined(), "all_reduce: the tensor is undefined. Pass one of the same shape on each rank.");
  struct Form {
    std::string request;
    bool is_on_own_device;
  };
  const std::vector<Form> forms =
      collect("all_reduce", Form{detail::text("the {} of {} {}", detail::enum_name(reduce),
                                              detail::python_name(tensor.scalar_type()), tensor.sizes()),
                                 tensor.device() == device()});
  for (std::size_t rank = 1; rank < forms.size(); ++rank) {
    detail::require(forms[rank].request == forms[0].request,
                    "all_reduce: rank 0 asks for {}, and rank {} for {}. Make them agree, or use all_gather.",
                    forms[0].request, rank, forms[rank].request);
  }
  const bool is_counted = at::isIntegralType(tensor.scalar_type(), /*includeBool=*/true);
  const bool goes_as_it_is = size_ == 1 || std::ranges::all_of(forms, &Form::is_on_own_device);
  at::Tensor result = tensor.detach().to_dense().to(goes_as_it_is ? tensor.device() : at::kCPU,
                                                    is_counted ? at::kLong : tensor.scalar_type(), false,
                                                    /*copy=*/true, at::MemoryFormat::Contiguous);
  if (size_ > 1) channel_->start_reduce(result, reduce).wait();
  result = result.to(tensor.device());
  if (reduce == Reduce::Mean) return result / size_;
  return reduce == Reduce::Sum ? result : result.to(tensor.scalar_type());
}

double Group::all_reduce(double number, Reduce reduce) const {
  return all_reduce(at::scalar_tensor(number, at::kDouble), reduce).item<double>();
}

Group Group::split(std::int64_t color) const {
  if (size_ == 1) return *this;
  std::vector<std::int64_t> chosen;
  const std::vector<std::int64_t> colors = collect("split", color);
  for (std::int64_t rank = 0; rank < size_; ++rank) {
    if (colors[rank] == color) chosen.push_back(rank);
  }
  return Group(channel_->subset(chosen, "a subgroup"));
}

std::vector<std::string> Group::exchange(std::string_view purpose, std::string_view bytes,
                                         std::optional<std::int64_t> root) const {
  return size_ > 1 ? channel_->exchange(purpose, bytes, root) : std::vector{std::string(bytes)};
}

std::string Group::send(std::string_view purpose, std::string bytes, std::int64_t root) const {
  detail::require(root >= 0 && root < size_, "broadcast: the root is {}. Give a rank from 0 to {}.", root, size_ - 1);
  return size_ > 1 ? channel_->send(purpose, std::move(bytes), root) : bytes;
}

at::Device Group::device() const { return channel_ ? channel_->device() : at::kCPU; }

Group detail::GroupAccess::twin(const Group& group, std::string_view use) {
  std::vector<std::int64_t> all(group.size());
  std::iota(all.begin(), all.end(), 0);
  const std::shared_ptr<Channel> channel = group.channel_->subset(all, use);
  if (group.channel_->shares_memory()) channel->share_memory();
  return Group(channel);
}

double detail::GroupAccess::seconds_waited(const Group& group) {
  return group.channel_ ? group.channel_->context().seconds : 0;
}

std::vector<std::int64_t> detail::GroupAccess::members(const Group& group) {
  return group.channel_ ? group.channel_->members() : std::vector<std::int64_t>();
}

}  // namespace fulgur
