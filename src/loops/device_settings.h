#pragma once

#include "device/determinism.h"
#include "device/precision.h"
#include "device/threads.h"
#include "device/transfer.h"
#include "libtorch/memory_cache.h"
#include "libtorch/warnings.h"
#include "loops/trainer_state.h"

namespace fulgur::detail {

/// How LibTorch computes during one call of the Trainer. Its end restores the process's flags and allocator.
struct DeviceSettings {
  /// `where` says which user code is running, for errors.
  DeviceSettings(const TrainerState& trainer, std::function<std::string()> where)
      : device(trainer.hardware.device()),
        determinism(trainer.options.deterministic, trainer.options.benchmark, std::move(where)),
        precision(trainer.options.precision, device.type()),
        transfer(device, trainer.options.memory_format),
        threads(trainer.options.num_threads, trainer.hardware.placement) {}

  at::Device device;
  WarningsToHandler warnings;
  DeterminismScope determinism;
  PrecisionScope precision;
  Transfer transfer;
  ThreadScope threads;
  MemoryCache memory;
};

}  // namespace fulgur::detail
