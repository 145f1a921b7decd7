#include "loggers/wandb_sender.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/messages.h"
#include "loggers/background.h"

namespace fulgur::detail {
namespace {

// Starting wandb takes seconds of a core, so the pauses between attempts grow long.
constexpr Seconds first_restart_pause(0.25);
constexpr Seconds longest_restart_pause(300);
/// A request under which so many processes have died is given up, so that it doesn't hold up the rest.
constexpr int max_attempts = 2;

std::string success_request() { return wandb_request({{"call", "status"}, {"exit_code", 0}}); }

}  // namespace

WandbSender::WandbSender(WandbSenderSettings settings) : settings_(std::move(settings)), thread_([this] { work(); }) {}

WandbSender::~WandbSender() {
  Lock lock(mutex_);
  should_finish_ = true;
  wait(lock);
  const std::string missing = is_done() ? "" : backlog();
  stopping_ = true;
  changed_.notify_all();
  lock.unlock();
  thread_.join();
  if (missing.empty()) return;
  warn("WandbLogger: wandb never took {}.{}", missing,
       folder_.empty() ? "" : text(" To upload what it has written, run `wandb sync {}`.", folder_));
}

void WandbSender::add(std::string request) {
  const Lock lock(mutex_);
  enqueue(std::move(request));
}

void WandbSender::set_config(const Value::Dict& config) {
  const Lock lock(mutex_);
  config_ = wandb_request({{"call", "config"}, {"values", config}});
  has_new_config_ = true;
  should_finish_ = false;
  changed_.notify_all();
}

void WandbSender::flush() {
  Lock lock(mutex_);
  exit_code_ = 0;
  enqueue(success_request());
  wait(lock);
  if (!is_done()) warn("WandbLogger: wandb has not yet taken {}.", backlog());
}

void WandbSender::finish(int exit_code) {
  Lock lock(mutex_);
  exit_code_ = exit_code;
  should_finish_ = true;
  wait(lock);
  if (!is_done()) warn("WandbLogger: wandb has not yet taken {}.", backlog());
}

void WandbSender::enqueue(std::string request) {
  should_finish_ = false;
  queued_bytes_ += request.size();
  queue_.push_back(std::move(request));
  for (; queued_bytes_ > settings_.max_queue_bytes && queue_.size() > 1; queue_.pop_front()) {
    queued_bytes_ -= queue_.front().size();
    if (dropped_++ > 0) continue;
    warn("WandbLogger: {} MB are waiting for wandb, so the oldest rows are dropped. Log less often, or fewer images.",
         settings_.max_queue_bytes >> 20U);
  }
  changed_.notify_all();
}

void WandbSender::wait(Lock& lock) {
  hurry_ = true;
  changed_.notify_all();
  const auto start = std::chrono::steady_clock::now();
  const Seconds timeout(std::min(settings_.flush_seconds, forever_seconds));
  changed_.wait_until(lock, start + std::min(timeout, second_chance), [this] { return is_done() || !hopeless_; });
  if (!changed_.wait_until(lock, start + timeout, [this] { return is_done() || hopeless_; })) hopeless_ = true;
  if (dropped_ > 0) warn("WandbLogger: {} rows were dropped.", std::exchange(dropped_, 0));
  if (refused_ > 1) warn("WandbLogger: wandb refused {} rows in all.", refused_);
  refused_ = 0;
}

bool WandbSender::is_done() const {
  return !has_new_config_ && current_.empty() && queue_.empty() && !(should_finish_ && is_open_);
}

std::string WandbSender::backlog() const {
  const auto is_row = [other = success_request()](const auto& request) { return !request.empty() && request != other; };
  const auto rows = std::ranges::count_if(queue_, is_row) + (is_row(current_) ? 1 : 0);
  std::vector<std::string> parts;
  if (rows > 0) parts.push_back(text("{} rows", rows));
  if (has_new_config_) parts.emplace_back("the config");
  if (should_finish_ || parts.empty()) parts.emplace_back("the run's status");
  return text("{}. Cause: {}", join(parts), trouble_.empty() ? "it is slow. Raise flush_timeout" : trouble_);
}

void WandbSender::work() {
  block_signals();
  Lock lock(mutex_);
  for (Seconds pause = first_restart_pause;;) {
    changed_.wait(lock, [this] { return stopping_ || !is_done(); });
    if (stopping_) break;
    hurry_ = false;
    try {
      send_next(lock);
      if (trouble_.empty()) pause = first_restart_pause;
    } catch (const std::exception& error) {
      if (!lock.owns_lock()) lock.lock();
      process_.reset();
      if (stopping_) break;
      note_failure(error.what());
      changed_.wait_for(lock, pause, [this] { return stopping_ || hurry_; });
      pause = std::min(pause * 2, longest_restart_pause);
    }
    changed_.notify_all();
  }
  process_.reset();
}

void WandbSender::send_next(Lock& lock) {
  if (!process_) return open(lock);
  if (has_new_config_) {
    const std::string sent = config_;
    deliver(lock, sent);
    has_new_config_ = config_ != sent;
    return;
  }
  if (current_.empty() && !queue_.empty()) {
    current_ = std::move(queue_.front());
    queue_.pop_front();
    queued_bytes_ -= current_.size();
    attempts_ = 0;
  }
  if (!current_.empty()) {
    ++attempts_;
    deliver(lock, current_);
    current_.clear();
  } else {
    deliver(lock, wandb_request({{"call", "finish"}, {"exit_code", exit_code_}}));
    lock.unlock();
    process_->let_exit();
    process_.reset();
    lock.lock();
    is_open_ = false;
  }
  hopeless_ = false;
  if (!std::exchange(trouble_, {}).empty()) inform("WandbLogger: wandb works again.");
}

void WandbSender::open(Lock& lock) try {
  Value::Dict arguments = settings_.arguments;
  arguments.emplace_back("resume", settings_.resume);
  lock.unlock();
  process_.emplace(settings_.command, settings_.patience_seconds, [this] { return stopping_.load(); });
  lock.lock();
  folder_ = deliver(
      lock, wandb_request({{"call", "open"}, {"arguments", arguments}, {"program", program_invocation_short_name}}));
  is_open_ = true;
  has_new_config_ = !config_.empty();
  settings_.resume = "allow";
} catch (const Error&) {
  // No login, a name that wandb refuses, or a server that it has tried for long: none of that passes within a wait.
  if (!lock.owns_lock()) lock.lock();
  hopeless_ = true;
  throw;
}

std::string WandbSender::deliver(Lock& lock, const std::string& request) {
  lock.unlock();
  WandbProcess::Answer answer = process_->ask(request);
  lock.lock();
  if (answer.is_refusal && refused_++ == 0) warn("WandbLogger: wandb refused {}. Training goes on.", answer.text);
  return std::move(answer.text);
}

void WandbSender::note_failure(const std::string& cause) {
  if (trouble_.empty()) {
    warn("WandbLogger: can't log to wandb: {}. Training goes on, and what it logs is queued for a new attempt.{}",
         cause, is_open_ ? " The rows that wandb took last may be lost." : "");
  }
  trouble_ = cause;
  if (attempts_ >= max_attempts && !std::exchange(current_, {}).empty()) ++dropped_;
  changed_.notify_all();
}

}  // namespace fulgur::detail
