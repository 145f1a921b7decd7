#include "loops/user_code.h"

#include "base/messages.h"

namespace fulgur::detail {
namespace {

bool comes_last(const Callback& callback, const Hook& hook) {
  if (&hook == &site::on_train_batch_end || &hook == &site::on_train_epoch_end) return callback.monitors_metrics();
  return (&hook == &site::on_validation_epoch_end || &hook == &site::on_load_checkpoint) && callback.lends_weights();
}

}  // namespace

void UserCode::call(const Hook& hook, c10::function_ref<void()> before_last) {
  const auto call_those = [&](bool last) {
    for (const auto& callback : callbacks_) {
      if (comes_last(*callback, hook) == last) std::invoke(hook.method, *callback, context_, event_);
    }
  };
  within(hook, [&] {
    call_those(/*last=*/false);
    std::invoke(hook.method, model_, context_, event_);
    if (before_last) before_last();
    call_those(/*last=*/true);
  });
}

void UserCode::call_on_exception(const std::exception_ptr& exception, DataModuleBase& data) {
  const ScopedValue running(site_, &site::on_exception);
  const ScopedValue about(event_.exception, exception);
  for (const auto& callback : callbacks_) clean_up(site_->name, [&] { callback->on_exception(context_, event_); });
  clean_up(site_->name, [&] { model_.on_exception(context_, event_); });
  clean_up(site_->name, [&] { data.on_exception(exception); });
}

}  // namespace fulgur::detail
