#include "trainer/steps.h"

#include "base/messages.h"
#include "device/streams.h"
#include "loops/evaluation_loop.h"

namespace fulgur::detail {
namespace {

/// Stands for the caller's batches where the loop plans: a stream of unknown length, which is never read.
struct CallersBatches final : Source {
  std::optional<std::int64_t> size(const Pass&) const override { return std::nullopt; }
  std::unique_ptr<Reader> open(const Pass&) const override {
    fail("Trainer: the batches that were given to step() are gone, and can't be gone over again. Use fit.");
  }
};

}  // namespace

Steps::Steps(TrainerImpl& trainer, ModuleBase& module, const std::set<Stage>& missing_steps, Sources val,
             const StartOptions& options)
    : trainer_(trainer),
      ckpt_path_(options.ckpt_path),
      data_({{Stage::Fit, std::vector<SourcePtr>{std::make_shared<CallersBatches>()}},
             {Stage::Validate, std::move(val)}}) {
  {
    const ScopedValue unless_it_throws(trainer.steps, this);
    call_.emplace(trainer, Stage::Fit, module, data_, missing_steps,
                  FitOptions{.ckpt_path = ckpt_path_,
                             .restore = options.restore,
                             .strict = options.strict,
                             .weights_path = options.weights_path});
  }
  trainer.steps = this;
  attempt([&] {
    call_->prepare();
    loop_ = call_->begin_fit(options.source);
  });
}

Steps::~Steps() {
  if (!call_) return;
  try {
    attempt([] { fail("Training: it ended without finish(). Call that after the last step."); });
  } catch (const std::exception& error) {
    if (std::uncaught_exceptions() == 0) print_message("fulgur: warning: ", error.what());
  }
}

void Steps::step(AnyBatch batch) {
  require(!done(), "Training: step() was called after the end. Ask done() first.");
  // A tensor of the caller's stream may be freed only once that stream has been ordered after the step.
  std::vector<at::Tensor> on_device;
  if (call_->run.settings.transfer.stream())
    std::erase_if(on_device = batch.tensors(), std::mem_fn(&at::Tensor::is_cpu));
  attempt([&] { loop_->train_on(std::move(batch)); });
}

AnyBatch Steps::predict(AnyBatch batch) {
  require(is_between_steps(), "Training: predict() was called from a hook, or after finish(). Call it between steps.");
  return predict_batch(call_->run, std::move(batch));
}

void Steps::save_checkpoint(const std::filesystem::path& path, const SaveOptions& options) {
  attempt([&] { loop_->save_now(path, options); });
}

void Steps::finish() {
  if (!call_) return;
  attempt([&] {
    loop_->end();
    loop_.reset();
    call_->conclude();
  });
  const AtExit over([&] { release(); });
  call_->succeed();
}

void Steps::attempt(const std::function<void()>& code) {
  require(!std::exchange(busy_, true),
          "Training: it was called from one of its own hooks or steps. Call it from outside.");
  const AtExit idle([&] { busy_ = false; });
  // Between two calls the caller may have made another device or stream current.
  std::optional<StreamScope> on_own_stream;
  if (const auto& stream = call_->run.settings.transfer.stream()) on_own_stream.emplace(*stream);
  try {
    code();
  } catch (const Interrupted& interruption) {
    give_up();
    trainer_.requeue_if_asked(interruption, ckpt_path_);
    throw;
  } catch (...) {
    give_up();
    throw;
  }
}

void Steps::give_up() {
  loop_.reset();
  call_->report_failure();
  release();
}

void Steps::release() {
  call_.reset();
  trainer_.steps = nullptr;
}

}  // namespace fulgur::detail
