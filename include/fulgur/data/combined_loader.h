#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include <fulgur/data/loader.h>

namespace fulgur {

enum class CombineMode {
  /// A batch of each loader, until the shortest ends.
  MinSize,
  /// A batch of each, until the longest ends. The others start over, in a new order if they shuffle.
  MaxSizeCycle,
  /// A batch of each that has one left, until the longest ends.
  MaxSize,
  /// All batches of the first, then all of the second, and so on. `Step::dataloader_idx` tells which.
  Sequential,
};

struct CombinedLoaderOptions {
  /// Which loaders a batch comes from, and when an epoch ends.
  CombineMode mode = CombineMode::MinSize;
};

namespace detail {

/// Makes one batch from those of several loaders, some of which may be empty.
struct Joiner {
  std::function<AnyBatch(const std::vector<AnyBatch>&)> join;
  /// By loader, whether the batch can do without it.
  std::vector<bool> is_optional;
  /// Whether the batch has room for just one.
  bool holds_one = false;
  std::optional<BatchSlots> slots{};
};

SourcePtr combined_source(std::vector<SourcePtr> parts, Joiner joiner, const CombinedLoaderOptions& options);

template <class Member, class Part>
Member member_from(const AnyBatch& part) {
  static_assert(std::same_as<Member, Part> || std::same_as<Member, std::optional<Part>>,
                "Each member of a CombinedLoader's batch is the batch of its loader, or an optional of that.");
  if constexpr (!std::same_as<Member, Part>) {
    if (!part) return std::nullopt;
  }
  return std::move(part.as<Part>());
}

template <class Batch>
auto as_tuple(const Batch& batch) {
  if constexpr (TupleLike<Batch>) {
    return batch;
  } else {
    return boost::pfr::structure_to_tuple(batch);
  }
}

/// For a batch that is that of whichever loader has its turn.
inline Joiner joiner_of_one(std::size_t count) {
  const auto join = [](const std::vector<AnyBatch>& parts) {
    return *std::ranges::find_if(parts, [](const AnyBatch& part) { return static_cast<bool>(part); });
  };
  return {join, std::vector(count, true), true};
}

template <class Batch, class... Parts, std::size_t... I>
Joiner joiner_of_members(std::index_sequence<I...> /*places*/) {
  if constexpr ((std::same_as<Batch, Parts> && ...)) {
    return joiner_of_one(sizeof...(Parts));
  } else if constexpr (std::same_as<Batch, std::variant<Parts...>>) {
    const auto join = [](const std::vector<AnyBatch>& parts) {
      AnyBatch batch;
      ((batch = parts[I] ? AnyBatch(Batch(std::in_place_index<I>, std::move(parts[I].as<Parts>()))) : batch), ...);
      return batch;
    };
    return {join, std::vector(sizeof...(Parts), true), true};
  } else {
    using Members = decltype(detail::as_tuple(std::declval<Batch>()));
    static_assert(std::tuple_size_v<Members> == sizeof...(Parts),
                  "A CombinedLoader's batch has a member for each loader.");
    const auto join = [](const std::vector<AnyBatch>& parts) {
      return AnyBatch(Batch{member_from<std::tuple_element_t<I, Members>, Parts>(parts[I])...});
    };
    return {join, {!std::same_as<std::tuple_element_t<I, Members>, Parts>...}, false, slots_of_type<Batch>()};
  }
}

template <class Batch, class Part>
Joiner joiner_of_items(std::size_t count) {
  if constexpr (std::same_as<Batch, Part>) {
    return joiner_of_one(count);
  } else {
    using Member = typename Batch::value_type;
    const auto join = [](const std::vector<AnyBatch>& parts) {
      Batch batch;
      batch.reserve(parts.size());
      for (const AnyBatch& part : parts) batch.push_back(member_from<Member, Part>(part));
      return AnyBatch(std::move(batch));
    };
    return {join, std::vector(count, !std::same_as<Member, Part>)};
  }
}

}  // namespace detail

/// Several loaders as one. Each keeps its own options, and without a `seed` of its own shuffles unlike the others.
///
///     struct Both { Labelled labelled; Tensor unlabelled; };
///     fulgur::CombinedLoader<Both> train(std::tuple(first, second), {.mode = fulgur::CombineMode::MaxSizeCycle});
///
/// `Batch` is a plain struct, tuple or array with a member for each loader. That of a loader which may have no batch
/// is a `std::optional`. In the mode `Sequential`, `Batch` may also be the batch of all, or a `std::variant` of theirs.
template <class Batch>
class CombinedLoader : public DataLoader<Batch> {
 public:
  template <class... Loaders>
  explicit CombinedLoader(const std::tuple<Loaders...>& loaders, const CombinedLoaderOptions& options = {})
      : CombinedLoader(
            std::apply([](const auto&... each) { return std::vector<detail::SourcePtr>{each.source_...}; }, loaders),
            detail::joiner_of_members<Batch, typename std::remove_cvref_t<Loaders>::BatchType...>(
                std::index_sequence_for<Loaders...>()),
            options) {}

  /// Any number of loaders of one type. `Batch` is then a vector.
  template <class Part>
  explicit CombinedLoader(const std::vector<DataLoader<Part>>& loaders, const CombinedLoaderOptions& options = {})
      : CombinedLoader(sources_of(loaders), detail::joiner_of_items<Batch, Part>(loaders.size()), options) {}

 private:
  CombinedLoader(std::vector<detail::SourcePtr> parts, detail::Joiner joiner, const CombinedLoaderOptions& options)
      : DataLoader<Batch>(std::in_place, detail::combined_source(std::move(parts), std::move(joiner), options)) {}

  template <class Part>
  static std::vector<detail::SourcePtr> sources_of(const std::vector<DataLoader<Part>>& loaders) {
    std::vector<detail::SourcePtr> sources;
    sources.reserve(loaders.size());
    for (const DataLoader<Part>& loader : loaders) sources.push_back(loader.source_);
    return sources;
  }
};

template <class... Loaders>
CombinedLoader(std::tuple<Loaders...>, CombinedLoaderOptions = {})
    -> CombinedLoader<std::tuple<typename std::remove_cvref_t<Loaders>::BatchType...>>;

template <class Part>
CombinedLoader(std::vector<DataLoader<Part>>, CombinedLoaderOptions = {}) -> CombinedLoader<std::vector<Part>>;

}  // namespace fulgur
