#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <ranges>
#include <utility>
#include <vector>

namespace fulgur::detail {

/// What a service has yet to confirm, oldest first: the items that are taken for a request, and then those that wait.
/// When those that wait weigh more than the capacity, the oldest of them are dropped, though never the only one.
template <class Item>
class SendQueue {
 public:
  using Weigh = std::size_t (*)(const Item&);

  SendQueue(std::size_t capacity, Weigh weigh, std::function<void(const Item&)> on_drop)
      : capacity_(capacity), weigh_(weigh), on_drop_(std::move(on_drop)) {}

  bool empty() const { return size() == 0; }
  std::size_t size() const { return taken_.size() + waiting_.size(); }
  const Item& operator[](std::size_t i) const { return i < taken_.size() ? taken_[i] : waiting_[i - taken_.size()]; }

  void push(Item item) {
    weight_ += weigh_(waiting_.emplace_back(std::move(item)));
    drop_excess();
  }

  /// The oldest items. They stay taken until one of the next two is called, and `push` doesn't touch them.
  const std::vector<Item>& take(std::size_t most) {
    while (taken_.size() < most && !waiting_.empty()) taken_.push_back(pop());
    return taken_;
  }

  void remove_taken() { taken_.clear(); }

  void put_back() {
    for (Item& item : std::views::reverse(taken_)) weight_ += weigh_(waiting_.emplace_front(std::move(item)));
    taken_.clear();
    drop_excess();
  }

 private:
  void drop_excess() {
    while (weight_ > capacity_ && waiting_.size() > 1) on_drop_(pop());
  }

  Item pop() {
    Item oldest = std::move(waiting_.front());
    waiting_.pop_front();
    weight_ -= weigh_(oldest);
    return oldest;
  }

  std::size_t capacity_;
  Weigh weigh_;
  std::function<void(const Item&)> on_drop_;
  std::vector<Item> taken_;
  std::deque<Item> waiting_;
  std::size_t weight_ = 0;
};

}  // namespace fulgur::detail
