#include <fulgur/metrics/collection.h>

#include <algorithm>

#include "base/messages.h"

namespace fulgur {

MetricCollection::MetricCollection(std::initializer_list<Member> members, std::string prefix)
    : members_(members), prefix_(std::move(prefix)) {
  for (Member& member : members_) {
    detail::require(std::ranges::count(members, member.name_, &Member::name_) == 1,
                    "MetricCollection: two metrics have the name {:?}. Give each its own.", member.name_);
    member.metric_ = member.copy_(*member.metric_);
  }
}

MetricCollection::MetricCollection(const MetricCollection& other) : members_(other.members_), prefix_(other.prefix_) {
  for (Member& member : members_) member.metric_ = member.copy_(*member.metric_);
}

MetricCollection& MetricCollection::operator=(const MetricCollection& other) {
  MetricCollection copy(other);
  members_.swap(copy.members_);
  prefix_.swap(copy.prefix_);
  return *this;
}

MetricCollection MetricCollection::clone(std::string prefix) const {
  MetricCollection copy(*this);
  copy.prefix_ = std::move(prefix);
  return copy;
}

void MetricCollection::update(const at::Tensor& predictions, const at::Tensor& target) {
  for (const Member& member : members_) member.update_(*member.metric_, predictions, target);
}

std::map<std::string, at::Tensor> MetricCollection::compute(const Group& group) const {
  std::map<std::string, at::Tensor> values;
  for (const Member& member : members_) values[prefix_ + member.name_] = member.metric_->compute(group);
  return values;
}

void MetricCollection::reset() {
  for (const Member& member : members_) (*member.metric_).reset();
}

MetricCollection::operator LogValues() const {
  std::vector<LogValues::Entry> entries;
  entries.reserve(members_.size());
  for (const Member& member : members_) entries.emplace_back(prefix_ + member.name_, *member.metric_);
  return entries;
}

}  // namespace fulgur
