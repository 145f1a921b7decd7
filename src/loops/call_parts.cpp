#include "loops/call_parts.h"

#include <array>

#include "base/text.h"
#include "device/random_state.h"
#include "libtorch/errors.h"

namespace fulgur::detail {
namespace {

std::unique_ptr<Profiler> profiler_for(Context& context) {
  if (!context.options().profiler) return nullptr;
  return std::make_unique<Profiler>(context.options(), context.group(), context.device(), [&context] {
    constexpr std::array names{"fit", "validate", "test", "predict"};
    return context.log_dir() /
           text("{}-rank{}.trace.json", names.at(static_cast<std::size_t>(context.stage())), context.global_rank());
  });
}

}  // namespace

CallParts::CallParts(Stage stage, TrainerState& trainer_state, ModuleBase& module, DataModuleBase& data_module,
                     Group ranks)
    : stage_(stage),
      context_(context_for(*this)),
      model_attachment_(ModuleAccess::attach(module, *context_)),
      data_attachment_(ModuleAccess::attach(data_module, *context_)),
      trainer(trainer_state),
      model(module),
      data(data_module),
      group(std::move(ranks)),
      parallelism(Parallelism::make(stage, trainer.options, group, trainer.hardware)),
      settings(trainer, [this] { return where(); }),
      profiler(profiler_for(context)),
      saver(trainer.options.save_in_background, /*writes=*/trainer.hardware.placement.rank == 0) {}

void CallParts::between_steps(Stage stage, DataModuleBase& other_data, c10::function_ref<void()> code) {
  const IsolatedRandomState isolated(settings.device);
  const ScopedValue as_stage(stage_, stage);
  const ScopedValue unseen(trainer.latest, trainer.latest);
  const auto attachment = ModuleAccess::attach(other_data, context);
  std::optional<ScopedValue<std::unique_ptr<Parallelism>>> real_ranks;
  if (stage == Stage::Predict && trainer.options.virtual_ranks)
    real_ranks.emplace(parallelism, Parallelism::make(stage, trainer.options, group, trainer.hardware));
  const ScopedValue other_loaders(loaders, {other_data, user, batches, trainer.options, group, parallelism->ranks()});
  code();
}

std::string CallParts::where() {
  const std::string batch = user.event().batch ? text(", batch {}", user.event().step.batch_idx) : "";
  return text("{} at step {} (epoch {}{})", user.site().name, trainer.cursor->global_step, trainer.cursor->epoch,
              batch);
}

void CallParts::explain(c10::Error& error) const {
  settings.determinism.explain(error);
  const bool is_about_gradients = is_of_inference_mode(error) || (!logs.in_training() && is_of_missing_graph(error));
  if (!is_about_gradients || !error.context().empty()) return;
  error.add_context(
      "Evaluation runs without gradients. To compute some, put a torch::AutoGradMode guard(true) into the step, and "
      "set the Trainer's inference_mode to false.");
}

}  // namespace fulgur::detail
