#include "loops/batch.h"

#include "data/batch_ops.h"
#include "storage/mapping_guard.h"

namespace fulgur::detail {

Destination BatchRunner::destination() const {
  return {settings_.device, model_.converts_batches() ? settings_.precision.floating_type() : std::nullopt};
}

Feed::Item BatchRunner::fetch(Feed& feed) {
  Feed::Item item = user_.within(site::loading, [&] { return feed.next(); });
  check_mapped_files();
  return item;
}

void BatchRunner::transfer(Feed::Item& item) {
  user_.within(site::batch_transfer, [&] {
    if (settings_.precision.floating_type() && model_.converts_batches()) {
      item.batch =
          map_tensors(item.batch, [&](const at::Tensor& tensor) { return settings_.precision.convert(tensor); });
    }
    ModuleAccess::before_transfer(model_, item.batch, item.step);
    if (settings_.transfer.changes_batches()) {
      replace_tensors(item.batch, [&](at::Tensor tensor) { return settings_.transfer.bring(std::move(tensor)); });
    }
    ModuleAccess::after_transfer(model_, item.batch, item.step);
  });
}

Loss BatchRunner::train() {
  const auto mixing = settings_.precision.mixing();
  return ModuleAccess::train_on(model_, user_.event().batch, user_.event().step);
}

AnyBatch BatchRunner::evaluate(Stage stage) {
  const auto mixing = settings_.precision.mixing();
  return ModuleAccess::evaluate_on(model_, stage, user_.event().batch, user_.event().step);
}

BatchScope::BatchScope(Event& event, LogRouter& logs, std::span<const Feed::Item> items, LoaderIndex loader,
                       std::int64_t stamp)
    : event_(event), logs_(logs), items_(items) {
  logs.tracker().begin_batch(loader, stamp, logs.training_step());
  show(0);
}

BatchScope::~BatchScope() {
  logs_.tracker().end_batch();
  event_ = {};
}

void BatchScope::show(std::int64_t index) {
  if (std::exchange(shown_, index) == index) return;
  const Feed::Item& item = items_[index];
  logs_.tracker().show_batch(item.batch);
  event_.batch = item.batch;
  event_.data_wait_time = item.waited;
  event_.step = item.step;
}

}  // namespace fulgur::detail
