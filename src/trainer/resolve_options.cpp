#include "trainer/resolve_options.h"

#include "base/location.h"
#include "base/messages.h"
#include "core/features.h"

namespace fulgur::detail {
namespace {

void at_least(std::string_view name, std::optional<std::int64_t> value, int minimum) {
  if (value) require_at_least("Trainer", name, *value, minimum);
}

void check_amount(std::string_view name, const Amount& amount) {
  require(amount.value() >= 0 && (amount.is_count() || amount.value() <= 1),
          "Trainer: {} is {}. Give a count of batches, or a fraction between 0.0 and 1.0.", name, amount.to_string());
}

void check_ranges(const TrainerOptions& options) {
  at_least("accumulate_grad_batches", options.accumulate_grad_batches, 1);
  at_least("check_val_every_n_epoch", options.check_val_every_n_epoch, 1);
  at_least("fast_dev_run", options.fast_dev_run, 0);
  at_least("log_every_n_steps", options.log_every_n_steps, 0);
  at_least("max_epochs", options.max_epochs, -1);
  at_least("max_steps", options.max_steps, -1);
  at_least("min_epochs", options.min_epochs, 0);
  at_least("min_steps", options.min_steps, 0);
  at_least("devices", options.devices.count(), 1);
  at_least("num_nodes", options.num_nodes, 1);
  at_least("num_sanity_val_steps", options.num_sanity_val_steps, -1);
  at_least("num_threads", options.num_threads, 1);
  at_least("audit_step", options.audit_step, 0);
  at_least("profile_batches", options.profile_batches, 1);
  at_least("profile_warmup", options.profile_warmup, 0);
  at_least("virtual_ranks", options.virtual_ranks, 1);
  check_rank_timeout(options);
  require_at_least("Trainer", "node_timeout in seconds", options.node_timeout.seconds(), 3);
  at_least("reload_dataloaders_every_n_epochs", options.reload_dataloaders_every_n_epochs, 0);
  require_at_least("Trainer", "gradient_clip_val", options.gradient_clip_val.value_or(0), 0);
  if (options.max_time) require_at_least("Trainer", "max_time in seconds", options.max_time->seconds(), 0);
  check_amount("limit_predict_batches", options.limit_predict_batches);
  check_amount("limit_test_batches", options.limit_test_batches);
  check_amount("limit_train_batches", options.limit_train_batches);
  check_amount("limit_val_batches", options.limit_val_batches);
  check_amount("overfit_batches", options.overfit_batches);
}

void check_validation_interval(const TrainerOptions& options) {
  const Amount* batches = options.val_check_interval.batches();
  if (!batches) {
    require_at_least("Trainer", "val_check_interval in seconds", options.val_check_interval.time()->seconds(), 0);
    return;
  }
  check_amount("val_check_interval", *batches);
  require(*batches != Amount(0),
          "Trainer: val_check_interval is 0. Set it to 1 or more, or set limit_val_batches to 0 to never validate.");
  require(
      batches->is_count() || batches->value() == 1 || options.check_val_every_n_epoch,
      "Trainer: check_val_every_n_epoch is std::nullopt, so val_check_interval counts batches across epochs, but it "
      "is the fraction {}. Give a count.",
      batches->to_string());
}

}  // namespace

void check_rank_timeout(const TrainerOptions& options) {
  require(options.rank_timeout.seconds() >= 0.001, "Trainer: rank_timeout is {} s. Give the ranks time.",
          options.rank_timeout.seconds());
}

TrainerOptions resolve_options(TrainerOptions options) {
  check_ranges(options);
  check_validation_interval(options);
  Features(options).check();
  // No launcher, machine or number of processes may decide this.
  if (options.virtual_ranks && !options.num_threads) options.num_threads = 1;
  options.audit = (options.audit || options.audit_step) && !is_left_out(Feature::Audit, options);
  if (options.benchmark == true && options.deterministic.value_or(Deterministic::Off) != Deterministic::Off) {
    warn(
        "benchmark lets cuDNN pick kernels by their timing, so runs may differ in spite of deterministic. Leave "
        "benchmark unset for repeatable runs.");
  }

  const std::filesystem::path root = local_path(options.default_root_dir, "default_root_dir and the logs in it");
  options.default_root_dir = (std::filesystem::current_path() / root).lexically_normal();
  if (options.min_steps && !options.min_epochs) options.min_epochs = 1;
  if (const std::int64_t batches = options.fast_dev_run; batches > 0) {
    options.limit_train_batches = options.limit_val_batches = batches;
    options.limit_test_batches = options.limit_predict_batches = batches;
    options.max_steps = batches;
    options.max_epochs = 1;
    options.num_sanity_val_steps = 0;
    options.val_check_interval = 1.0;
    options.check_val_every_n_epoch = 1;
  }
  if (options.overfit_batches.value() > 0) {
    options.limit_train_batches = options.limit_val_batches = options.overfit_batches;
  }
  return options;
}

}  // namespace fulgur::detail
