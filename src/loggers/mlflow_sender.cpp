#include "loggers/mlflow_sender.h"

#include <algorithm>
#include <utility>

#include "base/messages.h"
#include "loggers/background.h"

namespace fulgur::detail {
namespace {

/// How long points may gather for one request.
constexpr Seconds linger(1);
// Pauses between attempts double from the first to the longest. While a flush waits, they stay short.
constexpr Seconds first_pause(0.25);
constexpr Seconds longest_pause(10);
constexpr Seconds longest_pause_in_flush(1);

}  // namespace

MLFlowSender::MLFlowSender(const MLFlowServer& server, const MLFlowLoggerOptions& options, std::string token,
                           MLFlowEntries tags)
    : address_(server.address),
      flush_seconds_(std::min(options.flush_timeout.seconds(), forever_seconds)),
      max_queue_(options.max_queue),
      tags_(std::move(tags)),
      api_(server, [this] { return stopping_.load(); }),
      run_(api_, options, std::move(token)),
      thread_([this] { work(); }) {}

MLFlowSender::~MLFlowSender() {
  Lock lock(mutex_);
  status_ = final_status_;
  flush(lock);
  stopping_ = true;
  changed_.notify_all();
  lock.unlock();
  thread_.join();
  report_losses();
  if (!is_done()) warn("MLFlowLogger: never sent to {}: {}.", address_, backlog());
}

void MLFlowSender::add_points(std::vector<MLFlowPoint> points) {
  const Lock lock(mutex_);
  const bool was_done = is_done();
  status_ = "RUNNING";
  std::ranges::move(points, std::back_inserter(points_));
  for (; points_.size() > max_queue_; points_.pop_front()) {
    if (pushed_out_in_flight_ < in_flight_) {
      ++pushed_out_in_flight_;
    } else if (dropped_++ == 0) {
      warn(
          "MLFlowLogger: {} metric values are waiting for {}, so the oldest are dropped, from step {} on. To keep "
          "more, raise max_queue.",
          max_queue_, address_, points_.front().step);
    }
  }
  if (was_done || has_full_batch()) changed_.notify_all();
}

void MLFlowSender::add_params(const MLFlowEntries& params) {
  const Lock lock(mutex_);
  status_ = "RUNNING";
  for (const auto& [key, value] : params) params_[key] = value;
  changed_.notify_all();
}

void MLFlowSender::finish(std::string_view status) {
  Lock lock(mutex_);
  status_ = final_status_ = status;
  flush(lock);
  report_losses();
  if (is_done()) return;
  warn("MLFlowLogger: not yet sent to {}: {}. Trying goes on for as long as the logger exists.", address_, backlog());
}

std::vector<MLFlowPoint> MLFlowSender::unsent_points(std::size_t limit) const {
  const Lock lock(mutex_);
  return {points_.end() - static_cast<std::ptrdiff_t>(std::min(limit, points_.size())), points_.end()};
}

std::optional<std::string> MLFlowSender::run_id() const {
  const Lock lock(mutex_);
  return run_id_;
}

void MLFlowSender::flush(Lock& lock) {
  flushing_ = hurry_ = true;
  changed_.notify_all();
  const auto start = std::chrono::steady_clock::now();
  const Seconds timeout(flush_seconds_);
  const auto is_over = [&] { return is_done() || retry_at_ > start + timeout; };
  changed_.wait_until(lock, start + std::min(timeout, second_chance),
                      [&, earlier = failures_] { return is_over() || !hopeless_ || failures_ > earlier; });
  if (!changed_.wait_until(lock, start + timeout, [&] { return is_over() || hopeless_; })) hopeless_ = true;
  flushing_ = false;
}

bool MLFlowSender::is_done() const {
  return tags_.empty() && params_.empty() && points_.empty() && status_ == confirmed_status_;
}

bool MLFlowSender::has_full_batch() const {
  return points_.size() >= std::min(MLFlowRun::max_points_in_batch, max_queue_ / 2);
}

std::string MLFlowSender::backlog() const {
  std::vector<std::string> parts;
  if (!points_.empty()) {
    parts.push_back(
        text("{} metric values (steps {} to {})", points_.size(), points_.front().step, points_.back().step));
  }
  if (!params_.empty()) parts.push_back(text("{} params", params_.size()));
  if (!tags_.empty()) parts.push_back(text("{} tags", tags_.size()));
  if (status_ != confirmed_status_) parts.push_back("the status " + status_);
  return text("{}. Cause: {}", join(parts), trouble_.empty() ? "the server is slow. Raise flush_timeout" : trouble_);
}

void MLFlowSender::report_losses() {
  if (dropped_ > 0)
    warn("MLFlowLogger: {} metric values were dropped from the full queue.", std::exchange(dropped_, 0));
  if (refused_ > 0) warn("MLFlowLogger: {} metric values were refused by {}.", std::exchange(refused_, 0), address_);
}

void MLFlowSender::work() {
  block_signals();
  Lock lock(mutex_);
  for (Seconds pause = first_pause;;) {
    changed_.wait(lock, [this] { return stopping_ || !is_done(); });
    if (stopping_) return;
    hurry_ = false;
    try {
      send_next(lock);
      pause = first_pause;
    } catch (const std::exception& error) {
      if (!lock.owns_lock()) lock.lock();
      dropped_ += std::exchange(pushed_out_in_flight_, 0);
      in_flight_ = 0;
      if (stopping_) return;
      const auto* failure = dynamic_cast<const MLFlowFailure*>(&error);
      retry_at_ = std::chrono::steady_clock::now() + (failure ? failure->retry_after : std::chrono::seconds(0));
      note_failure(error.what(), failure == nullptr || failure->kind != MLFlowFailure::Kind::Passing);
      changed_.wait_for(lock, pause, [this] { return stopping_ || hurry_; });
      changed_.wait_until(lock, retry_at_, [this] { return stopping_.load(); });
      pause = std::min(pause * 2, flushing_ ? longest_pause_in_flush : longest_pause);
    }
  }
}

void MLFlowSender::send_next(Lock& lock) {
  if (!is_open_) {
    lock.unlock();
    std::string id = run_.open();
    lock.lock();
    run_id_ = std::move(id);
    is_open_ = true;
  } else if (!tags_.empty()) {
    deliver(lock, "the tags", [this, tags = tags_] { run_.set_tags(tags); });
    tags_.clear();
  } else if (!params_.empty()) {
    const MLFlowEntries sent = params_;
    deliver(lock, "params", [&] { run_.log_params(sent); });
    std::erase_if(
        params_, [&](const auto& entry) { return sent.contains(entry.first) && sent.at(entry.first) == entry.second; });
  } else if (status_ != confirmed_status_ && (status_ == "RUNNING" || points_.empty())) {
    const std::string sent = status_;
    deliver(lock, "the status " + sent, [&] { run_.set_status(sent); });
    confirmed_status_ = sent;
  } else {
    changed_.wait_for(lock, linger, [this] { return stopping_ || flushing_ || has_full_batch(); });
    if (!stopping_) send_points(lock);
  }
  changed_.notify_all();
}

void MLFlowSender::send_points(Lock& lock) {
  in_flight_ = std::min(points_.size(), MLFlowRun::max_points_in_batch);
  const std::vector<MLFlowPoint> batch(points_.begin(), points_.begin() + static_cast<std::ptrdiff_t>(in_flight_));
  if (!deliver(lock, "metrics", [&] { run_.log_points(batch); })) refused_ += batch.size();
  points_.erase(points_.begin(), points_.begin() + static_cast<std::ptrdiff_t>(in_flight_ - pushed_out_in_flight_));
  in_flight_ = pushed_out_in_flight_ = 0;
}

bool MLFlowSender::deliver(Lock& lock, std::string_view what, const std::function<void()>& request) {
  std::string refusal;
  lock.unlock();
  try {
    request();
  } catch (const MLFlowFailure& failure) {
    if (failure.kind != MLFlowFailure::Kind::Content) throw;
    refusal = text("{} refused {}: {}", address_, what, failure.what());
  }
  lock.lock();
  hopeless_ = false;
  if (!std::exchange(trouble_, {}).empty()) inform("MLFlowLogger: {} answers again.", address_);
  if (refusal.empty()) return true;
  if (std::exchange(last_refusal_, refusal) != refusal) warn("MLFlowLogger: {}. Training goes on.", refusal);
  return false;
}

void MLFlowSender::note_failure(const std::string& cause, bool lasting) {
  if (trouble_.empty()) {
    warn("MLFlowLogger: can't log to {}: {}. Training goes on, and what it logs is queued.", address_, cause);
  }
  trouble_ = cause;
  ++failures_;
  hopeless_ = hopeless_ || lasting;
  // The server may have carried out a request whose answer got lost. Opening the run again shows what it has.
  is_open_ = false;
  changed_.notify_all();
}

}  // namespace fulgur::detail
