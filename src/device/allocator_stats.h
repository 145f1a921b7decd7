#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <fulgur/device/accelerator.h>

namespace fulgur::detail {

/// `stats` under the keys of `torch.cuda.memory_stats`.
Scalars allocator_stats(const c10::CachingDeviceAllocator::DeviceStats& stats, const StatsRequest& request);

}  // namespace fulgur::detail
