#pragma once

#include <memory>
#include <optional>
#include <utility>

#include <fulgur/data/dataset.h>
#include <fulgur/data/source.h>

namespace torch::data {
template <typename Dataset, typename Batch, typename BatchRequest>
class DataLoaderBase;
}

namespace fulgur::detail {

/// A `torch::data` loader with workers refuses to begin again while jobs of an unfinished pass are in flight, as they
/// are after a sanity check or a batch limit. It can drop them, but only through a protected member.
template <class Data, class Batch, class Request>
void abandon_pass(torch::data::DataLoaderBase<Data, Batch, Request>& loader) {
  struct Opened : torch::data::DataLoaderBase<Data, Batch, Request> {
    static auto shuttle() { return &Opened::shuttle_; }
  };
  (loader.*Opened::shuttle()).drain();
}

template <class T>
concept TorchLoaderLike = requires(Pointee<T>& loader) { abandon_pass(loader); };

/// A `torch::data` loader as a stream of batches.
template <class Loader>
class TorchLoaderStream final : public Stream<typename Loader::BatchType> {
 public:
  explicit TorchLoaderStream(std::shared_ptr<Loader> loader) : loader_(std::move(loader)) {}

  // The loader shuffles when it begins, and only here do all ranks draw the same numbers.
  void start(const Epoch& epoch) override {
    abandon_pass(*loader_);
    position_.reset();
    is_at_first_ = true;
    if (epoch.world_size > 1) position_ = loader_->begin();
  }

  std::optional<typename Loader::BatchType> next() override {
    if (!position_) position_ = loader_->begin();
    if (!std::exchange(is_at_first_, false)) ++*position_;
    if (*position_ == loader_->end()) return std::nullopt;
    return std::move(**position_);
  }

 private:
  std::shared_ptr<Loader> loader_;
  std::optional<decltype(std::declval<Loader&>().begin())> position_;
  bool is_at_first_ = true;
};

}  // namespace fulgur::detail
