#pragma once

// Devices, streams and events: what LibTorch asks of a device's runtime.

#include <c10/core/Stream.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace fulgur::simulator {

/// What the simulator poses as.
c10::DeviceType device_type();
c10::DispatchKey dispatch_key();

int device_count();
c10::Device device_at(int index);

/// The machine's GPU that CUDA_VISIBLE_DEVICES puts behind a device.
int gpu_behind(int device);

/// Those of this thread. A stream is given by its number on the timeline.
int current_device();
int current_stream(int device);

int number_of(c10::Stream stream);

/// A stream that the pool never hands out, for NCCL.
int reserved_stream(int device, int which);

/// A negative index means the current device.
inline int or_current(int index) { return index < 0 ? current_device() : index; }

const c10::impl::DeviceGuardImplInterface& device_guard();

}  // namespace fulgur::simulator
