#include "loggers/wandb_sender.h"

#include <utility>

#include "base/clock.h"
#include "base/messages.h"
#include "port/port.h"

namespace fulgur::detail {
namespace {

/// Starting wandb takes seconds of a core, so the pauses between attempts grow long.
constexpr Seconds longest_restart_pause(300);
/// A request under which so many processes have died is given up, so that it doesn't hold up the rest.
constexpr int max_attempts = 2;

std::string success_request() { return wandb_request({{"call", "status"}, {"exit_code", 0}}); }

}  // namespace

WandbSender::WandbSender(WandbSenderSettings settings)
    : Sender({.flush_timeout = Seconds(settings.flush_seconds), .longest_pause = longest_restart_pause}),
      settings_(std::move(settings)),
      requests_(
          settings_.max_queue_bytes, [](const std::string& request) { return request.size(); },
          [this](const std::string&) { note_drop(); }) {
  start();
}

WandbSender::~WandbSender() {
  Lock held = lock();
  should_finish_ = true;
  wait(held);
  stop(std::move(held));
  if (is_done()) return;
  warn("WandbLogger: wandb never took {}.{}", backlog(),
       folder_.empty() ? "" : text(" To upload what it has written, run `wandb sync {}`.", folder_));
}

void WandbSender::add(std::string request) {
  const Lock held = lock();
  should_finish_ = false;
  requests_.push(std::move(request));
  wake();
}

void WandbSender::set_config(const Value::Dict& config) {
  const Lock held = lock();
  config_ = wandb_request({{"call", "config"}, {"values", config}});
  has_new_config_ = true;
  should_finish_ = false;
  wake();
}

void WandbSender::finalize(int exit_code) {
  Lock held = lock();
  exit_code_ = exit_code;
  should_finish_ = exit_code != 0;
  if (!should_finish_) requests_.push(success_request());
  wait(held);
  if (!is_done()) warn("WandbLogger: wandb has not yet taken {}.", backlog());
}

bool WandbSender::is_done() const { return !has_new_config_ && requests_.empty() && !(should_finish_ && is_open_); }

void WandbSender::send_next(Lock& lock) {
  if (!process_) return open(lock);
  if (has_new_config_) {
    const std::string sent = config_;
    deliver(lock, sent);
    has_new_config_ = config_ != sent;
    return;
  }
  if (!requests_.empty()) {
    ++attempts_;
    deliver(lock, requests_.take(1).front());
    requests_.remove_taken();
    attempts_ = 0;
  } else {
    deliver(lock, wandb_request({{"call", "finish"}, {"exit_code", exit_code_}}));
    unlocked(lock, [this] { process_->end(wandb_exit_seconds); });
    process_.reset();
    is_open_ = false;
  }
  if (note_success()) inform("WandbLogger: wandb works again.");
}

void WandbSender::on_failure(const std::exception& error) {
  process_.reset();
  if (trouble().empty()) {
    warn("WandbLogger: can't log to wandb: {}. Training goes on, and what it logs is queued for a new attempt.{}",
         error.what(), is_open_ ? " The rows that wandb took last may be lost." : "");
  }
  if (attempts_ < max_attempts) return;
  requests_.remove_taken();
  attempts_ = 0;
  ++dropped_;
}

void WandbSender::open(Lock& lock) try {
  Value::Dict arguments = settings_.arguments;
  arguments.emplace_back("resume", settings_.resume);
  unlocked(lock, [this] { process_.emplace(settings_.command); });
  folder_ =
      deliver(lock, wandb_request({{"call", "open"}, {"arguments", arguments}, {"program", port::program_name()}}));
  is_open_ = true;
  has_new_config_ = !config_.empty();
  settings_.resume = "allow";
} catch (const Error&) {
  // No login, a name that wandb refuses, or a server that it has tried for long: none of that passes within a wait.
  give_up_waiting();
  throw;
}

std::string WandbSender::deliver(Lock& lock, const std::string& request) {
  const double deadline = now() + settings_.patience_seconds;
  const auto give_up = [&] { return is_stopping() || now() > deadline; };
  WandbAnswer answer = unlocked(lock, [&] { return ask_wandb(*process_, request, give_up); });
  if (answer.is_refusal && refused_++ == 0) warn("WandbLogger: wandb refused {}. Training goes on.", answer.text);
  return std::move(answer.text);
}

void WandbSender::note_drop() {
  if (dropped_++ > 0) return;
  warn("WandbLogger: {} MB are waiting for wandb, so the oldest rows are dropped. Log less often, or fewer images.",
       settings_.max_queue_bytes >> 20U);
}

void WandbSender::wait(Lock& lock) {
  wait_until_done(lock);
  if (dropped_ > 0) warn("WandbLogger: {} rows were dropped.", std::exchange(dropped_, 0));
  if (refused_ > 1) warn("WandbLogger: wandb refused {} rows in all.", refused_);
  refused_ = 0;
}

std::string WandbSender::backlog() const {
  const std::string no_row = success_request();
  std::size_t rows = 0;
  for (std::size_t i = 0; i < requests_.size(); ++i) rows += requests_[i] == no_row ? 0 : 1;
  std::vector<std::string> parts;
  if (rows > 0) parts.push_back(text("{} rows", rows));
  if (has_new_config_) parts.emplace_back("the config");
  if (should_finish_ || parts.empty()) parts.emplace_back("the run's status");
  return text("{}. Cause: {}", join(parts), trouble().empty() ? "it is slow. Raise flush_timeout" : trouble());
}

}  // namespace fulgur::detail
