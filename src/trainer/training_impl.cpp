#include "trainer/training_impl.h"

#include <map>
#include <random>

#include "base/messages.h"
#include "core/data_shaped.h"
#include "core/features.h"
#include "device/streams.h"
#include "distributed/access.h"
#include "loops/evaluation_loop.h"
#include "loops/shaping.h"

namespace fulgur::detail {
namespace {

using Claim = TrainersThread::Claim;

/// Stands for the caller's batches where the loop plans: a stream of unknown length, which is never read.
struct CallersBatches final : Source {
  std::optional<std::int64_t> size(const Pass&) const override { return std::nullopt; }
  std::unique_ptr<Reader> open(const Pass&) const override {
    fail("Trainer: the batches that were given to step() are gone, and can't be gone over again. Use fit.");
  }
};

}  // namespace

TrainingImpl::TrainingImpl(TrainerImpl& trainer, ModuleBase& module, const std::set<Stage>& missing_steps, Sources val,
                           const StartOptions& options)
    : trainer_(trainer),
      ckpt_path_(options.ckpt_path),
      lacks_validation_step_(missing_steps.contains(Stage::Validate)),
      data_({{Stage::Fit, std::vector<SourcePtr>{std::make_shared<CallersBatches>()}},
             {Stage::Validate, std::move(val)}}) {
  trainer.check_can_call(Stage::Fit, missing_steps);
  trainer.stay_one_process();
  PerThread<TrainingImpl>::for_each([&](TrainingImpl& other) {
    if (other.call_ && !other.has_whole_model_) Features(trainer.options).check(Feature::SecondSharding);
  });
  trainer.as_one_call([&] {
    const ScopedValue unless_it_throws(trainer.training, this);
    call_.emplace(trainer, Stage::Fit, module, data_, missing_steps,
                  FitOptions{.ckpt_path = ckpt_path_,
                             .restore = options.restore,
                             .strict = options.strict,
                             .weights_path = options.weights_path,
                             .weights_rename = options.weights_rename});
  });
  trainer.training = this;
  attempt([&] {
    std::random_device random;
    id_ = from_rank_zero(call_->parts.group, "the start of a call", std::uint64_t{random()} << 32U | random());
    has_whole_model_ = Features(call_->parts.context).offers(need::whole_model);
    call_->prepare();
    loop_ = call_->prepare_fit(options.source);
    if (has_shapes()) adapt_to({});
    if (has_shapes() && !trainer.state.serves_solver) begin();
  });
}

void TrainingImpl::begin() {
  if (!std::exchange(has_begun_, true)) loop_->begin();
}

bool TrainingImpl::has_shapes() const {
  const DataShaped* const shaped = ModuleAccess::data_shaped(call_->parts.model);
  return shaped == nullptr || shaped->has_shapes();
}

void TrainingImpl::adapt_to(const AnyBatch& batch) {
  // A checkpoint from before the first batch fits the module only as that is now.
  if (batch && loop_->resumed()) begin();
  adapt_to_data(call_->parts, batch);
  if (has_begun_) loop_->take_new_shapes();
}

TrainingImpl::~TrainingImpl() {
  if (!call_) return;
  try {
    attempt([] { fail("Training: it ended without finish(). Call that after the last step."); });
  } catch (const std::exception& error) {
    if (std::uncaught_exceptions() == 0) report(MessageLevel::Warning, error.what());
  }
}

void TrainingImpl::step(AnyBatch batch) {
  const Claim claim(trainer_.thread, "step");
  throw_if_stopped();
  require(!done(), "Training: step() was called after the end. Ask done() first.");
  // A tensor of the caller's stream may be freed only once that stream has been ordered after the step.
  std::vector<at::Tensor> on_device;
  if (call_->parts.settings.transfer.stream())
    std::erase_if(on_device = batch.tensors(), std::mem_fn(&at::Tensor::is_cpu));
  attempt([&] {
    if (!has_shapes()) adapt_to(batch);
    begin();
    loop_->train_on(std::move(batch));
  });
}

Scalars TrainingImpl::validate(const AnyBatch& batch) {
  const Claim claim(trainer_.thread, "validate");
  require(is_between_steps(), "Training: validate() was called from a hook, or after the end. Call it between steps.");
  if (lacks_validation_step_) fail_for_missing_step(Stage::Validate);
  Scalars results;
  attempt([&] { results = loop_->validate_on(batch); });
  return results;
}

AnyBatch TrainingImpl::predict(AnyBatch batch) {
  const Claim claim(trainer_.thread, "predict");
  require(is_between_steps(), "Training: predict() was called from a hook, or after the end. Call it between steps.");
  AnyBatch prediction;
  const auto code = [&] { prediction = predict_batch(call_->parts, batch); };
  // A failure that concerns this rank alone lets training go on.
  has_whole_model_ ? take_turn(code) : attempt(code);
  return prediction;
}

void TrainingImpl::save_checkpoint(const std::filesystem::path& path, const SaveOptions& options) {
  attempt([&] {
    begin();
    loop_->save_now(path, options);
  });
}

void TrainingImpl::evaluate(Stage stage, const ModelAndData& given, const FitOptions& files,
                            const std::function<void(CallParts&)>& loop) {
  CallParts& parts = call_->parts;
  require(&given.module == &parts.model && files.ckpt_path.empty() && files.weights_path.empty(),
          "Trainer: between two steps it can evaluate only the model that it is training, as that is. Use another "
          "Trainer, or finish() first.");
  if (given.missing.contains(stage)) fail_for_missing_step(stage);
  attempt([&] {
    parts.between_steps(stage, given.data, [&] {
      if (parts.context.local_rank() == 0) parts.user.within(site::prepare_data, [&] { given.data.prepare_data(); });
      meet(parts.group, "the end of prepare_data");
      parts.user.within(site::setup, [&] { given.data.setup(stage); });
      loop(parts);
      parts.user.within(site::teardown, [&] { given.data.teardown(stage); });
    });
  });
}

void TrainingImpl::finish() {
  const Claim claim(trainer_.thread, "finish");
  if (!call_) return;
  if (!has_begun_) return loop_.reset(), release();
  attempt([&] {
    loop_->end();
    loop_.reset();
    call_->conclude();
    if (const std::string failure = call_->parts.saver.take_failure(); !failure.empty()) fail("{}", failure);
  });
  const AtExit over([&] { release(); });
  trainer_.as_one_call([&] { call_->succeed(); });
}

void TrainingImpl::stop_others(const Group& group, int signal) {
  std::map<std::uint64_t, TrainingImpl*> own;
  std::vector<std::uint64_t> ids;
  PerThread<TrainingImpl>::for_each([&](TrainingImpl& other) {
    if (other.is_between_steps() && other.loop_->handles_signals()) own[ids.emplace_back(other.id_)] = &other;
  });
  std::map<std::uint64_t, std::int64_t> ranks_present;
  for (const std::vector<std::uint64_t>& of_one_rank : from_all(group, "stopping for a signal", ids)) {
    for (const std::uint64_t id : of_one_rank) ++ranks_present[id];
  }
  for (const auto& [id, other] : own) {
    if (ranks_present[id] == other->call_->parts.group.size()) other->stop_for(signal);
  }
}

void TrainingImpl::stop_for(int signal) {
  take_turn([&] {
    try {
      loop_->stop_for(signal);
    } catch (const Interrupted& interruption) {
      interruption_ = interruption;
      give_up();
      trainer_.requeue_if_asked(interruption, ckpt_path_);
    } catch (...) {
      give_up();
      throw;
    }
  });
}

void TrainingImpl::take_turn(const std::function<void()>& code) {
  const ScopedValue busy(busy_, true);
  call_->flags.resume();
  const AtExit pause([&] {
    // Solvers may train on any thread, and so leave nothing behind that other threads would see.
    const bool would_be_seen = trainer_.state.serves_solver && changes_process_flags(trainer_.options);
    if (call_) would_be_seen ? call_->flags.step_aside() : call_->flags.pause();
  });
  // Between two calls the caller may have made another device or stream current.
  std::optional<StreamScope> on_own_stream;
  if (const auto& stream = call_->parts.settings.transfer.stream()) on_own_stream.emplace(*stream);
  trainer_.with_own_tools(code);
}

void TrainingImpl::attempt(const std::function<void()>& code) {
  require(!busy_, "Training: it was called from one of its own hooks or steps. Call it from outside.");
  take_turn([&] {
    try {
      trainer_.as_one_call(code);
    } catch (const Interrupted& interruption) {
      give_up();
      trainer_.requeue_if_asked(interruption, ckpt_path_);
      if (interruption.signal() != 0) stop_others(trainer_.join(), interruption.signal());
      throw;
    } catch (...) {
      give_up();
      throw;
    }
  });
}

void TrainingImpl::give_up() {
  loop_.reset();
  call_->report_failure();
  release();
}

void TrainingImpl::release() {
  call_.reset();
  trainer_.training = nullptr;
}

}  // namespace fulgur::detail
