#include "c/replay_buffer.h"

#include <algorithm>
#include <map>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "base/random.h"

namespace fulgur::detail {

void ReplayBuffer::check_alike(const Arrays& fresh) const {
  require(kept_.empty() || kept_.size() == fresh.size(),
          "the batch has {} arrays, and those in the replay buffer have {}. Pass the same ones in each call.",
          fresh.size(), kept_.size());
  for (std::size_t i = 0; i < fresh.size(); ++i) {
    require(fresh[i].dim() > 0 && fresh[i].size(0) == fresh.front().size(0),
            "the batch has arrays of the shapes {} and {}. For a replay buffer, each needs a row for every sample.",
            fresh.front().sizes(), fresh[i].sizes());
    if (kept_.empty()) continue;
    require(fresh[i].sizes().slice(1) == kept_[i].sizes().slice(1) &&
                fresh[i].is_floating_point() == kept_[i].is_floating_point(),
            "a sample has an array of the shape {}, where those in the replay buffer have {}, or another kind of "
            "number. Keep them alike, or remove data.replay.",
            fresh[i].sizes().slice(1), kept_[i].sizes().slice(1));
  }
}

bool ReplayBuffer::is_outdated_by(const Arrays& fresh) const {
  const auto sample_shape = [](const at::Tensor& array) { return array.sizes().slice(array.dim() > 0 ? 1 : 0); };
  return is_dealt_anew_ && !kept_.empty() && !std::ranges::equal(fresh, kept_, {}, sample_shape, sample_shape);
}

ReplayBuffer::Arrays ReplayBuffer::mixed_with(const Arrays& fresh) const {
  if (is_outdated_by(fresh)) return fresh;
  check_alike(fresh);
  const std::int64_t rows = fresh.front().size(0);
  const std::int64_t count = std::min(size_, replayed_.value_or(rows > 0 ? rows : latest_rows_));
  if (count == 0) return fresh;
  Random random(derive_seed(seed_, 2 * batches_));
  const at::Tensor chosen = at::empty({count}, at::kLong);
  for (std::int64_t& row : std::span(chosen.data_ptr<std::int64_t>(), count))
    row = static_cast<std::int64_t>(random.below(size_));
  Arrays mixed;
  for (std::size_t i = 0; i < fresh.size(); ++i)
    mixed.push_back(at::cat({fresh[i], kept_[i].index_select(0, chosen).to(fresh[i].options())}));
  return mixed;
}

void ReplayBuffer::add(const Arrays& fresh) {
  Random random(derive_seed(seed_, 2 * batches_++ + 1));
  const std::int64_t rows = fresh.front().size(0);
  if (rows == 0) return;
  if (is_outdated_by(fresh)) {
    warn("the replay buffer starts afresh, since its samples have the shapes of other ranks' subdomains.");
    kept_.clear();
    size_ = seen_ = 0;
  }
  is_dealt_anew_ = false;
  latest_rows_ = rows;
  std::map<std::int64_t, std::int64_t> row_at;
  for (std::int64_t row = 0; row < rows; ++row) {
    ++seen_;
    const std::int64_t place = size_ < capacity_ ? size_++ : static_cast<std::int64_t>(random.below(seen_));
    if (place < capacity_) row_at[place] = row;
  }
  const at::Tensor moves = at::empty({2, std::ssize(row_at)}, at::kLong);
  auto* next = moves.data_ptr<std::int64_t>();
  for (const auto& [place, row] : row_at) next[row_at.size()] = row, *next++ = place;

  kept_.resize(fresh.size());
  for (std::size_t i = 0; i < fresh.size(); ++i) {
    if (!kept_[i].defined()) kept_[i] = at::empty({0}, fresh[i].scalar_type());
    if (kept_[i].size(0) < size_) {
      std::vector<std::int64_t> sizes = fresh[i].sizes().vec();
      sizes.front() = size_ + std::min(size_, capacity_ - size_);
      kept_[i].resize_(sizes);
    }
    kept_[i].index_copy_(0, moves[0], fresh[i].cpu().index_select(0, moves[1]).to(kept_[i].scalar_type()));
  }
}

State ReplayBuffer::state_dict() const {
  State::List arrays;
  for (const at::Tensor& array : kept_) arrays.emplace_back(array.narrow(0, 0, size_));
  return State::Dict{{"arrays", arrays}, {"seen", seen_}, {"batches", batches_}, {"latest_rows", latest_rows_}};
}

void ReplayBuffer::restore(std::span<const State> all, std::int64_t rank, std::int64_t ranks) {
  const bool are_same = std::ssize(all) == ranks;
  std::int64_t seen = 0;
  for (const State& saved : are_same ? all.subspan(rank, 1) : all) {
    Arrays arrays;
    for (const State& array : saved.at("arrays").items())
      arrays.push_back(are_same ? array.as<at::Tensor>() : array.as<at::Tensor>().slice(0, rank, {}, ranks));
    if (!arrays.empty()) add(arrays);
    is_dealt_anew_ = !are_same;
    seen += saved.at("seen").as<std::int64_t>();
    batches_ = saved.at("batches").as<std::int64_t>();
    latest_rows_ = saved.at("latest_rows").as<std::int64_t>();
  }
  seen_ = std::max(are_same ? seen : seen / ranks, size_);
}

}  // namespace fulgur::detail
