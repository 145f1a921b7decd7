#include "device/capabilities.h"

#include <array>
#include <functional>

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/Event.h>
#include <c10/util/CallOnce.h>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

bool succeeds(const std::function<void()>& attempt) {
  try {
    attempt();
    return true;
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error&) {
    return false;
  }
}

bool has_kernel(at::Device device, const char* op, const char* overload = "") {
  return c10::Dispatcher::singleton()
      .findSchemaOrThrow(op, overload)
      .hasKernelForDispatchKey(c10::computeDispatchKey(std::nullopt, at::kStrided, device));
}

void use_streams(at::Device device) {
  c10::Event event(device.type());
  event.record(c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device));
  event.query();
  at::empty({1}, at::TensorOptions().pinned_memory(true));
}

Capabilities probe(at::Device device) {
  if (device.is_cpu()) return {.fused_adam = true, .fused_sgd = true};
  const at::DisableRecordFunctionGuard unrecorded;
  const c10::DeviceGuard on_it(device);
  return {.asserts = has_kernel(device, "aten::_assert_async", "msg"),
          .doubles = succeeds([&] { at::ones({1}, at::device(device).dtype(at::kDouble)); }),
          .fused_adam = has_kernel(device, "aten::_fused_adam_") && has_kernel(device, "aten::_fused_adamw_"),
          .fused_sgd = has_kernel(device, "aten::_fused_sgd_"),
          .generator = succeeds([&] { at::globalContext().defaultGenerator(device).get_state(); }),
          // CUDA's programming guide promises this much under "Asynchronous Concurrent Execution".
          .inline_upload_bytes = device.is_cuda() ? 64U << 10U : 0,
          .streams = has_kernel(device, "aten::record_stream") && succeeds([&] { use_streams(device); }),
          .traces_kernels = device.is_cuda()};
}

}  // namespace

const Capabilities& capabilities_of(at::Device device) {
  static std::array<c10::once_flag, c10::COMPILE_TIME_MAX_DEVICE_TYPES> probed;
  static std::array<Capabilities, c10::COMPILE_TIME_MAX_DEVICE_TYPES> found;
  const auto type = static_cast<std::size_t>(device.type());
  c10::call_once(probed.at(type), [&] { found.at(type) = probe(device); });
  return found.at(type);
}

at::Tensor widened(const at::Tensor& tensor) {
  require(!tensor.is_complex(), "Metric: the values are complex. Pass their abs(), or their real and imaginary parts.");
  return tensor.detach().to(widest_type(tensor.device()));
}

}  // namespace fulgur::detail
