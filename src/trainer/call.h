#pragma once

#include "base/scope.h"
#include "device/flag_turns.h"
#include "loops/fit_loop.h"
#include "runs/run_folders.h"
#include "trainer/trainer_impl.h"

namespace fulgur::detail {

/// What comes before and after the loop in one call of the Trainer, which is busy for as long as this lives.
class Call : NonCopyable {
 public:
  /// Joins the other ranks, and finds and checks the checkpoint. Only a fit heeds `options.restore`.
  Call(TrainerImpl& trainer, Stage stage, ModuleBase& module, DataModuleBase& data,
       const std::set<Stage>& missing_steps, FitOptions options);
  ~Call() { flags.resume(); }

  /// A whole call. Runs `loop` between the setup and teardown hooks, and sees to `on_exception` and the loggers however
  /// it ends.
  static void run(TrainerImpl& trainer, Stage stage, const ModelAndData& given, const FitOptions& options,
                  const std::function<void(Call&)>& loop);

  /// Its parts, for a loop that is driven from outside. The last is called while handling what another threw.
  void prepare();
  void conclude();
  void succeed() const;
  void report_failure();

  /// After `prepare`: the loop of a `fit`, which has yet to `begin`.
  std::unique_ptr<FitLoop> prepare_fit(Stateful* source = nullptr);

 private:
  TrainersThread::Claim thread_;
  ListedCall listed_;
  GeneratorClaim generator_;

 public:
  FlagTurns flags;
  CallParts parts;

 private:
  void start_from(Checkpoint checkpoint);
  void agree_on_seed();
  void check_splits() const;
  void load_files();

  TrainerImpl& trainer_;
  bool lacks_validation_step_;
  ScopedValue<CallParts*> busy_;
  FitOptions options_;
  RunFolders folders_{parts.context, parts.trainer, parts.lineage, parts.model,
                      parts.data,    parts.user,    parts.saver,   parts.consensus};
  std::unique_ptr<StartingPoint> start_;
};

}  // namespace fulgur::detail
