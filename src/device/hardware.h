#pragma once

#include <memory>
#include <vector>

#include <fulgur/device/accelerator.h>
#include <fulgur/device/devices.h>
#include <fulgur/device/modes.h>

#include "device/accelerators.h"
#include "launch/placement.h"

namespace fulgur::detail {

/// What a Trainer runs on.
struct Hardware {
  std::shared_ptr<Accelerator> accelerator = builtin_accelerator("cpu");
  /// The accelerator's devices, by local rank.
  std::vector<std::int64_t> indices{0};
  Placement placement{};

  at::Device device() const { return accelerator->device(indices.at(placement.local_rank)); }
};

/// Fills in `shape`'s ranks. Throws, listing what there is, if the devices aren't.
Hardware choose_hardware(const AcceleratorChoice& choice, const Devices& devices, JobShape shape);

/// The same for ranks that are there already. A list of one device is this rank's own.
Hardware hardware_within_mpi(const AcceleratorChoice& choice, const Devices& devices, const Placement& placement);

/// A run on another device has next to no ops on the CPU.
inline bool are_tuned(Kernels kernels, at::Device device) { return kernels == Kernels::Tuned && device.is_cpu(); }

}  // namespace fulgur::detail
