#include "checkpoint/lightning_loops.h"

namespace fulgur::detail {
namespace {

using Next = Cursor::Next;

/// Lightning counts how many of something it has begun and ended, over the run and in this epoch.
State counts(std::int64_t begun, std::int64_t ended) {
  return State::Dict{{"ready", begun}, {"started", begun}, {"processed", ended}, {"completed", ended}};
}

State progress(const State& total, const State& current) { return State::Dict{{"total", total}, {"current", current}}; }

State short_progress(std::int64_t total) {
  return progress(State::Dict{{"ready", total}, {"completed", total}}, State::Dict{{"ready", 0}, {"completed", 0}});
}

}  // namespace

State lightning_loops(const Cursor& cursor) {
  // An epoch of which only the closing hooks are left counts as finished: Lightning can't enter it there.
  const bool within_epoch = cursor.next != Next::EpochStart && !cursor.exhausted && cursor.batches > 0;
  const std::int64_t finished = cursor.epoch + (cursor.next != Next::EpochStart && cursor.exhausted ? 1 : 0);
  const State epochs = counts(finished + (within_epoch ? 1 : 0), finished);
  const std::int64_t in_epoch = within_epoch ? cursor.batches : 0;
  State batches = progress(counts(cursor.total_batches, cursor.total_batches), counts(in_epoch, in_epoch));
  batches["is_last_batch"] = false;
  const State steps = short_progress(cursor.global_step);
  const bool step_is_uncounted = cursor.next == Next::Validation && !cursor.accumulating();

  State loops;
  State& fit = loops["fit_loop"];
  fit["epoch_progress"] = progress(epochs, epochs);
  fit["epoch_loop.state_dict"]["_batches_that_stepped"] = cursor.logger_step + (step_is_uncounted ? 1 : 0);
  fit["epoch_loop.batch_progress"] = batches;
  fit["epoch_loop.automatic_optimization.optim_progress"]["optimizer"] =
      State::Dict{{"step", steps}, {"zero_grad", steps}};
  fit["epoch_loop.manual_optimization.optim_step_progress"] = steps;
  for (const char* loop : {"validate_loop", "test_loop", "predict_loop"}) loops[loop] = State::Dict();
  return loops;
}

Cursor cursor_from_lightning(const State& checkpoint) {
  const State& fit = checkpoint.at("loops").at("fit_loop");
  const State& epochs = fit.at("epoch_progress").at("current");
  const State& batches = fit.at("epoch_loop.batch_progress");
  const auto count = [](const State& counted, std::string_view key) { return counted.at(key).as<std::int64_t>(); };

  Cursor cursor;
  cursor.epoch = count(epochs, "processed");
  cursor.global_step = count(checkpoint, "global_step");
  cursor.logger_step = count(fit.at("epoch_loop.state_dict"), "_batches_that_stepped");
  cursor.total_batches = count(batches.at("total"), "processed");
  if (count(epochs, "started") > cursor.epoch && count(batches.at("current"), "processed") > 0) {
    cursor.batches = count(batches.at("current"), "processed");
    cursor.exhausted = batches.at("is_last_batch").as<bool>();
    cursor.next = count(batches.at("current"), "completed") < cursor.batches ? Next::Validation : Next::Batch;
  }
  return cursor;
}

}  // namespace fulgur::detail
