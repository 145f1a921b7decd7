#include "sensors/gpu_sampler.h"

#include "base/messages.h"

namespace fulgur::detail {

Scalars GpuSampler::sample(std::int64_t index) {
  const auto [entry, is_new] = gpus_.try_emplace(index);
  if (is_new) entry->second = find(index);
  return entry->second ? nvml_.read(*entry->second) : Scalars();
}

std::optional<Nvml::Gpu> GpuSampler::find(std::int64_t index) const {
  const auto give_up = [index](const std::string& cause, std::string_view remedy) {
    warn("the sensors of GPU {} are left out of the statistics: {}. {}.", index, cause, remedy);
    return std::nullopt;
  };
  if (!cuda_.error().empty()) return give_up(cuda_.error(), "Check NVIDIA's driver and CUDA_VISIBLE_DEVICES");
  if (!nvml_.error().empty()) {
    return give_up(nvml_.error(),
                   "Check that NVIDIA's driver is installed with NVML, and that a container is given it");
  }
  const auto identity = cuda_.identify(index);
  if (!identity) return give_up(text("CUDA counts {} here", device_count()), "Check CUDA_VISIBLE_DEVICES");
  if (const auto gpu = nvml_.find(*identity)) return gpu;
  return give_up(text("NVML finds neither its UUID {:?} nor its PCI id {:?}", identity->uuid, identity->pci_id),
                 "Check that `nvidia-smi -L` lists it");
}

}  // namespace fulgur::detail
