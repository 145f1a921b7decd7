#include "default_stopping.h"

#include <algorithm>
#include <cmath>

#include "supervised/network.h"

namespace fulgur::tool {
namespace {

/// With 240 rows in batches of 32, that is 50 epochs, and from 16,000 rows on it is 3.
constexpr std::int64_t patience_in_batches = 1500;
constexpr std::int64_t fewest_checks = 3;
constexpr std::int64_t most_checks = 50;
/// Where the classes can be told apart without a mistake, the loss falls for ever, by less and less.
constexpr double share_that_counts = 1e-3;

/// Such a loss ends at the data's noise, which may lie far below where it began.
bool compares_amounts(Context& context) {
  const detail::NamedLoss* loss = detail::Network::of(dynamic_cast<SupervisedModule&>(context.module())).loss();
  return loss != nullptr && loss->kind == detail::OutputKind::Values;
}

}  // namespace

bool has_limit(const Value& config, const TrainerOptions& options) {
  const auto stops = [](const Value& callback) {
    const Value* duration = callback.find("init_args")->find("duration");
    return *callback.find("class_path") == "EarlyStopping" || (duration != nullptr && !duration->is_null());
  };
  return options.max_epochs || options.max_steps >= 0 || options.max_time ||
         std::ranges::any_of(*config.find("trainer")->find("callbacks")->get_if<Value::List>(), stops);
}

void DefaultStopping::set_up(std::int64_t patience, double min_delta) {
  min_delta_ = min_delta;
  EarlyStopping::operator=(EarlyStopping(
      {.check_on_train_epoch_end = false, .min_delta = min_delta, .monitor = "val_loss", .patience = patience}));
}

void DefaultStopping::on_fit_start(Context& context, const Event&) {
  // A branch may have other validation data, or another loss.
  if (context.is_branch()) {
    set_up(fewest_checks, 0);
    min_delta_.reset();
    batches_ = 0;
  }
  if (!is_active_ || context.is_branch()) context.withdraw_stop(state_key());
}

void DefaultStopping::on_train_batch_end(Context&, const Event&) {
  if (!min_delta_) ++batches_;
}

void DefaultStopping::on_validation_end(Context& context, const Event& event) {
  if (!is_active_ || context.stage() != Stage::Fit || context.sanity_checking()) return;
  if (!min_delta_) {
    if (batches_ == 0) return;
    const double first = std::abs(context.shared_metric("val_loss").value_or(0));
    set_up(std::clamp(patience_in_batches / batches_, fewest_checks, most_checks),
           std::isfinite(first) && !compares_amounts(context) ? share_that_counts * first : 0);
  }
  EarlyStopping::on_validation_end(context, event);
}

State DefaultStopping::state_dict() const {
  if (!is_active_) return {};
  State state = EarlyStopping::state_dict();
  state["batches"] = batches_;
  if (min_delta_) state["min_delta"] = *min_delta_;
  return state;
}

void DefaultStopping::load_state_dict(const State& state) {
  if (!is_active_) return;
  batches_ = state.at("batches").as<std::int64_t>();
  if (state.find("min_delta")) set_up(state.at("patience").as<std::int64_t>(), state.at("min_delta").as<double>());
  EarlyStopping::load_state_dict(state);
}

}  // namespace fulgur::tool
