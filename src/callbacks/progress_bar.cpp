#include <fulgur/callbacks/progress_bar.h>

#include <iostream>
#include <unistd.h>

#include "base/clock.h"
#include "base/terminal.h"
#include "base/text.h"
#include "callbacks/progress_line.h"

namespace fulgur {
namespace {

constexpr double redraw_interval = 0.1;

}  // namespace

void ProgressBar::setup(Context&, const Event&) {
  on_terminal_ = detail::terminal_width(STDOUT_FILENO).has_value();
  next_update_ = on_terminal_ ? 0 : detail::now() + options_.line_interval.seconds();
  training_ = {};
  last_line_.clear();
}

void ProgressBar::on_train_epoch_start(Context& context, const Event&) {
  training_ = {.label = detail::text("Epoch {}", context.current_epoch()), .started = detail::now()};
}

// A resumed run may start within an epoch.
void ProgressBar::on_train_batch_start(Context& context, const Event& event) {
  if (training_.label.empty()) ProgressBar::on_train_epoch_start(context, event);
}

// The first epoch always shows, as a sign of life and of speed.
void ProgressBar::on_train_epoch_end(Context& context, const Event&) {
  if (last_line_.empty() && training_.done > 0) show(context, training_);
}

void ProgressBar::on_validation_batch_start(Context& context, const Event& event) {
  evaluating(context.sanity_checking() ? "Sanity check" : "Validation", event.step);
}

void ProgressBar::on_validation_end(Context& context, const Event&) {
  if (context.stage() != Stage::Fit) return;
  // Training's rate and time left are about its own batches.
  const double pause = detail::now() - training_.updated;
  training_.started += pause;
  training_.updated += pause;
}

void ProgressBar::on_exception(Context&, const Event&) { end_line(); }

void ProgressBar::evaluating(std::string label, const Step& step) {
  if (step.batch_idx > 0) return;
  if (step.dataloader_idx > 0) label += detail::text(" loader {}", step.dataloader_idx);
  evaluation_ = {.label = std::move(label), .started = detail::now()};
}

void ProgressBar::evaluated(Context& context, const Step& step) {
  advance(context, evaluation_, step);
  if (step.is_last_batch && context.stage() != Stage::Fit) finish(context, evaluation_);
}

void ProgressBar::advance(Context& context, Task& task, const Step& step) {
  if (task.done == 0) task.resumed_at = step.batch_idx;
  task.done = step.batch_idx + 1;
  task.total = step.is_last_batch ? task.done : step.num_batches;
  task.updated = detail::now();
  if (task.updated >= next_update_) show(context, task, /*is_passing=*/on_terminal_ && !step.is_last_batch);
}

void ProgressBar::show(Context& context, const Task& task, bool is_passing) {
  if (!context.is_global_zero()) return;
  const detail::Progress progress{
      .label = task.label,
      .done = task.done,
      .total = task.total,
      .seconds = task.updated - task.started,
      .metrics = is_passing ? context.peek_progress_bar_metrics() : context.progress_bar_metrics(),
      .resumed_at = task.resumed_at};
  std::string line =
      detail::progress_line(progress, on_terminal_ ? detail::terminal_width(STDOUT_FILENO) : std::nullopt);
  if (on_terminal_) {
    std::cout << detail::clear_line << line << std::flush;
    line_is_open_ = true;
  } else if (line != last_line_) {
    std::cout << line << '\n' << std::flush;
  }
  last_line_ = std::move(line);
  next_update_ = detail::now() + (on_terminal_ ? redraw_interval : options_.line_interval.seconds());
}

void ProgressBar::finish(Context& context, const Task& task) {
  if (task.done > 0) show(context, task);
  end_line();
}

void ProgressBar::end_line() {
  if (std::exchange(line_is_open_, false)) std::cout << '\n' << std::flush;
}

}  // namespace fulgur
