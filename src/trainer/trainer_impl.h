#pragma once

#include <fulgur/launch/interrupted.h>
#include <fulgur/trainer/trainer.h>

#include "loops/fit_loop.h"
#include "trainer/callbacks_and_loggers.h"

namespace fulgur {

class Trainer::Impl {
 public:
  /// One call of the Trainer, which is busy for as long as this lives.
  class Call {
   public:
    /// Joins the other ranks, and finds the checkpoint.
    Call(Impl& trainer, Stage stage, ModuleBase& module, DataModuleBase& data, const std::set<Stage>& missing,
         const std::filesystem::path& ckpt_path);

    /// For a `fit` whose run has been prepared.
    std::unique_ptr<detail::FitLoop> make_fit_loop();

    detail::Run run;

   private:
    Impl& trainer_;
    bool lacks_validation_step_;
    detail::ScopedValue<detail::Run*> busy_;
  };

  class Steps;

  explicit Impl(TrainerOptions options);

  void check_idle(std::string_view call) const;
  void equip();
  Group join() const;
  void requeue_if_asked(const Interrupted& interruption, const std::filesystem::path& ckpt_path) const;

  detail::TrainerState rig;
  detail::CallbacksAndLoggers equipment;
  detail::Run* running = nullptr;

 private:
  detail::TrainerState& rig_for(Stage stage, const std::set<Stage>& missing);
  void prepare_fit();
};

}  // namespace fulgur
