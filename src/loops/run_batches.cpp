// The way of a batch through a run: from its feed to the device, and into the module's steps.

#include <c10/core/AutogradState.h>

#include "base/messages.h"
#include "data/batch_ops.h"
#include "loops/run.h"

namespace fulgur::detail {

Feed::Item Run::fetch(Feed& feed) {
  return within(site::loading, [&] { return feed.next(); });
}

void Run::make_ready(Feed::Item& item) {
  within(site::batch_transfer, [&] {
    if (precision_.floating_type()) {
      item.batch = map_tensors(item.batch, [&](const at::Tensor& tensor) { return precision_.convert(tensor); });
    }
    module_.erased_before_transfer(item.batch, item.step);
    if (transfer_.changes_batches()) {
      replace_tensors(item.batch, [&](at::Tensor tensor) { return transfer_.bring(std::move(tensor)); });
    }
    module_.erased_after_transfer(item.batch, item.step);
  });
}

void Run::show(const Feed::Item& item) {
  tracker_->show_batch(item.batch);
  event_.batch = item.batch;
  event_.data_wait_time = item.waited;
  event_.step = item.step;
}

Run::BatchScope::BatchScope(Run& run, std::span<Feed::Item> items, LoaderIndex loader, std::int64_t stamp) : run_(run) {
  if (run.ranks_.on() && !run.ranks_.lanes().current) {
    for (std::int64_t lane = 0; lane < std::ssize(items); ++lane)
      run.ranks_.in_turn(lane, [&] { run.make_ready(items[lane]); });
  } else {
    run.make_ready(items.front());
  }
  run.items_ = items;
  run.tracker_->begin_batch(loader, stamp);
  run.show(items.front());
}

Run::BatchScope::~BatchScope() {
  run_.tracker_->end_batch();
  run_.event_ = {};
}

void Run::take_turns(const std::function<void(std::int64_t)>& code) {
  for (std::int64_t lane = 0; lane < std::ssize(items_); ++lane) {
    show(items_[lane]);
    ranks_.in_turn(lane, [&] { code(lane); });
  }
  show(items_.front());
}

Loss Run::training_step() {
  const auto mixing = precision_.mixing();
  return within(site::training_step, [&] { return module_.erased_train_on(event_.batch, event_.step); });
}

AnyBatch Run::evaluation_step(Stage stage, const Site& site) {
  const auto mixing = precision_.mixing();
  return within(site, [&] { return module_.erased_evaluate_on(stage, event_.batch, event_.step); });
}

void Run::backward(const at::Tensor& loss, const BackwardOptions& options) {
  require(backward_ != nullptr, "manual_backward: there is no training. Call it during fit.");
  const auto not_mixing = precision_.not_mixing();
  backward_(loss, options);
}

void Run::module_backward(const at::Tensor& loss, const BackwardOptions& options) {
  // Autograd would hand a GPU's part to another thread, and wake this one when that is done. A rank has one device, and
  // so nothing to gain for the two switches.
  c10::AutogradState& autograd = c10::AutogradState::get_tls_state();
  const AtExit restore(
      [&, earlier = autograd.get_multithreading_enabled()] { autograd.set_multithreading_enabled(earlier); });
  autograd.set_multithreading_enabled(false);
  within(site::backward, [&] { module_.backward(loss, options); });
}

void Run::clip_gradients(optim::Optimizer& optimizer) {
  within(site::gradient_clipping, [&] { module_.configure_gradient_clipping(optimizer); });
}

void Run::replay_training_data() {
  require(automatic_optimization(),
          "Trainer: a manual training_step can't be run without training. Leave update_bn off.");
  const IsolatedRandomState isolated(device_);
  const at::NoGradGuard no_grad;
  LatestValues unseen;
  Tracker tracker(unseen, {}, ranks_.lanes(), /*training=*/true);
  const auto logging = log_into(tracker);
  const auto speaking = ranks_.speak_for(0);
  Feed feed(loaders(Stage::Fit)->front(), {.epoch = current_epoch(), .seed = seed_}, 0);
  for (bool more = true; more;) {
    Feed::Item item = fetch(feed);
    more = !item.step.is_last_batch;
    const BatchScope batch(*this, {&item, 1}, std::nullopt, 0);
    training_step();
  }
}

}  // namespace fulgur::detail
