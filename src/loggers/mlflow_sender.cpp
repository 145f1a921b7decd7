#include "loggers/mlflow_sender.h"

#include <algorithm>
#include <utility>

#include "base/messages.h"

namespace fulgur::detail {

MLFlowSender::MLFlowSender(const MLFlowServer& server, const MLFlowLoggerOptions& options, std::string token,
                           MLFlowEntries tags)
    : Sender({.flush_timeout = Seconds(options.flush_timeout.seconds()),
              .longest_pause = Seconds(10),
              .longest_pause_in_flush = Seconds(1)}),
      address_(server.address),
      max_queue_(options.max_queue),
      tags_(std::move(tags)),
      points_(
          max_queue_, [](const MLFlowPoint&) { return std::size_t{1}; },
          std::bind_front(&MLFlowSender::note_drop, this)),
      api_(server, [this] { return is_stopping(); }),
      run_(api_, options, std::move(token)) {
  start();
}

MLFlowSender::~MLFlowSender() {
  Lock held = lock();
  status_ = final_status_;
  wait_until_done(held);
  stop(std::move(held));
  report_losses();
  if (!is_done()) warn("MLFlowLogger: never sent to {}: {}.", address_, backlog());
}

void MLFlowSender::add_points(std::vector<MLFlowPoint> points) {
  const Lock held = lock();
  const bool was_done = is_done();
  status_ = "RUNNING";
  for (MLFlowPoint& point : points) points_.push(std::move(point));
  if (was_done || has_full_batch()) wake();
}

void MLFlowSender::add_params(const MLFlowEntries& params) {
  const Lock held = lock();
  status_ = "RUNNING";
  for (const auto& [key, value] : params) params_[key] = value;
  wake();
}

void MLFlowSender::finish(std::string_view status) {
  Lock held = lock();
  status_ = final_status_ = status;
  wait_until_done(held);
  report_losses();
  if (is_done()) return;
  warn("MLFlowLogger: not yet sent to {}: {}. Trying goes on for as long as the logger exists.", address_, backlog());
}

std::vector<MLFlowPoint> MLFlowSender::unsent_points(std::size_t limit) const {
  const Lock held = lock();
  std::vector<MLFlowPoint> newest(std::min(limit, points_.size()));
  for (std::size_t i = 0; i < newest.size(); ++i) newest[i] = points_[points_.size() - newest.size() + i];
  return newest;
}

std::optional<std::string> MLFlowSender::run_id() const {
  const Lock held = lock();
  return run_id_;
}

bool MLFlowSender::is_done() const {
  return tags_.empty() && params_.empty() && points_.empty() && status_ == confirmed_status_;
}

void MLFlowSender::send_next(Lock& lock) {
  if (!is_open_) {
    run_id_ = unlocked(lock, [this] { return run_.open(); });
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
    linger(lock, Seconds(1), [this] { return has_full_batch(); });
    if (is_stopping()) return;
    const std::vector<MLFlowPoint>& batch = points_.take(MLFlowRun::max_points_in_batch);
    if (!deliver(lock, "metrics", [&] { run_.log_points(batch); })) refused_ += batch.size();
    points_.remove_taken();
  }
}

void MLFlowSender::on_failure(const std::exception& error) {
  if (trouble().empty())
    warn("MLFlowLogger: can't log to {}: {}. Training goes on, and what it logs is queued.", address_, error.what());
  const auto* failure = dynamic_cast<const MLFlowFailure*>(&error);
  if (failure) hold_off(failure->retry_after);
  if (!failure || failure->kind != MLFlowFailure::Kind::Passing) give_up_waiting();
  points_.put_back();
  // The server may have carried out a request whose answer got lost. Opening the run again shows what it has.
  is_open_ = false;
}

bool MLFlowSender::deliver(Lock& lock, std::string_view what, const std::function<void()>& request) {
  std::string refusal;
  try {
    unlocked(lock, request);
  } catch (const MLFlowFailure& failure) {
    if (failure.kind != MLFlowFailure::Kind::Content) throw;
    refusal = text("{} refused {}: {}", address_, what, failure.what());
  }
  if (note_success()) inform("MLFlowLogger: {} answers again.", address_);
  if (refusal.empty()) return true;
  if (std::exchange(last_refusal_, refusal) != refusal) warn("MLFlowLogger: {}. Training goes on.", refusal);
  return false;
}

bool MLFlowSender::has_full_batch() const {
  return points_.size() >= std::min(MLFlowRun::max_points_in_batch, max_queue_ / 2);
}

void MLFlowSender::note_drop(const MLFlowPoint& point) {
  if (dropped_++ > 0) return;
  warn(
      "MLFlowLogger: {} metric values are waiting for {}, so the oldest are dropped, from step {} on. To keep more, "
      "raise max_queue.",
      max_queue_, address_, point.step);
}

std::string MLFlowSender::backlog() const {
  std::vector<std::string> parts;
  if (const std::size_t count = points_.size(); count > 0)
    parts.push_back(text("{} metric values (steps {} to {})", count, points_[0].step, points_[count - 1].step));
  if (!params_.empty()) parts.push_back(text("{} params", params_.size()));
  if (!tags_.empty()) parts.push_back(text("{} tags", tags_.size()));
  if (status_ != confirmed_status_) parts.push_back("the status " + status_);
  return text("{}. Cause: {}", join(parts), trouble().empty() ? "the server is slow. Raise flush_timeout" : trouble());
}

void MLFlowSender::report_losses() {
  if (dropped_ > 0)
    warn("MLFlowLogger: {} metric values were dropped from the full queue.", std::exchange(dropped_, 0));
  if (refused_ > 0) warn("MLFlowLogger: {} metric values were refused by {}.", std::exchange(refused_, 0), address_);
}

}  // namespace fulgur::detail
