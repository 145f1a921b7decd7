#pragma once

#include <fulgur/distributed/group.h>

namespace fulgur::detail {

/// A group's collectives for Fulgur's own use. `purpose` follows "rank 3 is at" in the error for ranks that are out of
/// step.
struct GroupAccess {
  static Group of(std::shared_ptr<Channel> channel) { return Group(std::move(channel)); }

  /// Only a group of several has one.
  static Channel& channel(const Group& group) { return *group.channel_; }

  /// Collective. The same members of a group of several, with connections of their own for `use`.
  static Group twin(const Group& group, std::string_view use);

  /// The time that this process has spent waiting for any collective.
  static double seconds_waited(const Group& group);

  /// The members' ranks in the job.
  static std::vector<std::int64_t> members(const Group& group);

  template <class T>
  static T share(const Group& group, std::string_view purpose, T value) {
    return group.share(purpose, std::move(value), 0);
  }

  template <class T>
  static std::vector<T> collect(const Group& group, std::string_view purpose, T value,
                                std::optional<std::int64_t> root) {
    return group.collect(purpose, std::move(value), root);
  }
};

template <class T>
T from_rank_zero(const Group& group, std::string_view purpose, T value) {
  return GroupAccess::share(group, purpose, std::move(value));
}

template <class T>
std::vector<T> from_all(const Group& group, std::string_view purpose, T value) {
  return GroupAccess::collect(group, purpose, std::move(value), std::nullopt);
}

/// Empty on the other ranks.
template <class T>
std::vector<T> to_rank_zero(const Group& group, std::string_view purpose, T value) {
  return GroupAccess::collect(group, purpose, std::move(value), 0);
}

inline void meet(const Group& group, std::string_view purpose) { from_all(group, purpose, true); }

}  // namespace fulgur::detail
