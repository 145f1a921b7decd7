#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include <ATen/Parallel.h>

#include "data/batch_ops.h"
#include "data/passes.h"
#include "device/capabilities.h"
#include "device/streams.h"
#include "libtorch/overrides.h"

namespace fulgur::detail {
namespace {

class InlineReader final : public Reader {
 public:
  explicit InlineReader(ReaderPlan plan) : plan_(std::move(plan)) {}

  Fetched next() override {
    if (next_ >= plan_.end) return {};
    const OverrideScope like_a_worker(false);
    Fetched fetched = plan_.make(next_++);
    if (!fetched.batch) plan_.end = next_;
    return fetched;
  }

  std::optional<std::uint32_t> order() const override { return plan_.order; }

 private:
  ReaderPlan plan_;
  std::int64_t next_ = plan_.first;
};

/// All that came of making one batch. LibTorch's warning handler is per thread, so warnings travel with the batch.
struct Outcome final : c10::WarningHandler {
  void process(const c10::Warning& warning) override { warnings.push_back(warning); }

  Fetched fetched;
  std::exception_ptr exception;
  std::vector<c10::Warning> warnings;
};

class ThreadedReader final : public Reader {
 public:
  explicit ThreadedReader(ReaderPlan plan) : plan_(std::move(plan)) {
    if (!plan_.destination.device.is_cpu()) stream_ = current_stream(plan_.destination.device);
    for (std::int64_t i = 0; i < plan_.workers; ++i) {
      workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
    }
  }

  ~ThreadedReader() override {
    for (std::jthread& worker : workers_) worker.request_stop();
  }

  Fetched next() override {
    std::unique_lock lock(mutex_);
    if (taken_ >= plan_.end) return {};
    finished_.wait(lock, [this] { return outcomes_.contains(taken_); });
    Outcome outcome = std::move(outcomes_.extract(taken_++).mapped());
    lock.unlock();
    room_.notify_one();

    for (const c10::Warning& warning : outcome.warnings) c10::warn(warning);
    if (outcome.exception) std::rethrow_exception(outcome.exception);
    return std::move(outcome.fetched);
  }

  std::optional<std::uint32_t> order() const override { return plan_.order; }

 private:
  void work(const std::stop_token& stop) {
    // Reductions depend on the thread count, so a worker uses the same as the thread that would otherwise do its job.
    at::init_num_threads();
    const auto has_work = [this] {
      return claimed_ < std::min(plan_.end, taken_ + plan_.workers * plan_.prefetch_factor);
    };
    std::unique_lock lock(mutex_);
    while (room_.wait(lock, stop, has_work) && !stop.stop_requested()) {
      const std::int64_t number = claimed_++;
      lock.unlock();
      Outcome outcome = make(number);
      lock.lock();
      if (!outcome.fetched.batch) plan_.end = std::min(plan_.end, number + 1);
      outcomes_.emplace(number, std::move(outcome));
      finished_.notify_one();
    }
  }

  Outcome make(std::int64_t number) const {
    Outcome outcome;
    const c10::WarningUtils::WarningHandlerGuard collect(&outcome);
    try {
      const c10::OptionalStreamGuard like_the_caller(stream_);
      outcome.fetched = plan_.make(number);
      if (capabilities_of(plan_.destination.device).streams) pin(outcome.fetched.batch);
    } catch (...) {
      outcome.exception = std::current_exception();
    }
    return outcome;
  }

  // Converting the type afterwards would make an unpinned copy.
  void pin(const AnyBatch& batch) const {
    const std::optional<at::ScalarType>& type = plan_.destination.floating_type;
    replace_tensors(batch, [&](at::Tensor tensor) {
      if (!tensor.is_cpu() || tensor.layout() != at::kStrided) return tensor;
      if (type && tensor.is_floating_point()) tensor = tensor.to(*type);
      return pinned(std::move(tensor));
    });
  }

  ReaderPlan plan_;
  std::optional<c10::Stream> stream_;
  std::mutex mutex_;
  std::condition_variable_any room_;
  std::condition_variable finished_;
  std::int64_t claimed_ = plan_.first;
  std::int64_t taken_ = plan_.first;
  std::map<std::int64_t, Outcome> outcomes_;
  std::vector<std::jthread> workers_;  // Last, so that they are joined before the rest is destroyed.
};

}  // namespace

std::unique_ptr<Reader> make_reader(ReaderPlan plan) {
  if (plan.workers == 0) return std::make_unique<InlineReader>(std::move(plan));
  return std::make_unique<ThreadedReader>(std::move(plan));
}

}  // namespace fulgur::detail
