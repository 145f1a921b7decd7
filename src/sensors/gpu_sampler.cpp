#include "sensors/gpu_sampler.h"

#include <array>

#include "base/messages.h"

namespace fulgur::detail {

GpuSampler::GpuSampler(const GpuLibraries& libraries)
    : cuda_(libraries.cuda), cuda_error_(cuda_.start("cuInit", 0U)), nvml_(libraries.nvml) {}

std::int64_t GpuSampler::device_count() const {
  int count = 0;
  return cuda_.succeeds("cuDeviceGetCount", &count) ? count : 0;
}

// Only CUDA's driver knows which GPU is behind an index: it applies `CUDA_VISIBLE_DEVICES` and `CUDA_DEVICE_ORDER`, and
// by default orders GPUs unlike NVML. Asking creates no context, and so takes no GPU memory.
std::optional<GpuIdentity> GpuSampler::identify(std::int64_t index) const {
  int device = 0;
  if (index < 0 || index >= device_count() || !cuda_.succeeds("cuDeviceGet", &device, static_cast<int>(index))) {
    return std::nullopt;
  }
  GpuIdentity identity;
  // The second version tells the MIG instances of one GPU apart. Drivers that lack it are matched by PCI id.
  if (std::array<unsigned char, 16> bytes{}; cuda_.succeeds("cuDeviceGetUuid_v2", bytes.data(), device)) {
    for (const unsigned char byte : bytes) identity.uuid += text("{:02x}", byte);
    for (const std::size_t position : {8, 13, 18, 23}) identity.uuid.insert(position, "-");
  }
  std::array<char, 32> pci_id{};
  if (cuda_.succeeds("cuDeviceGetPCIBusId", pci_id.data(), static_cast<int>(pci_id.size() - 1), device)) {
    identity.pci_id = pci_id.data();
  }
  return identity;
}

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
  if (!cuda_error_.empty()) return give_up(cuda_error_, "Check NVIDIA's driver and CUDA_VISIBLE_DEVICES");
  if (!nvml_.error().empty()) {
    return give_up(nvml_.error(),
                   "Check that NVIDIA's driver is installed with NVML, and that a container is given it");
  }
  const auto identity = identify(index);
  if (!identity) return give_up(text("CUDA counts {} here", device_count()), "Check CUDA_VISIBLE_DEVICES");
  if (const auto gpu = nvml_.find(*identity)) return gpu;
  return give_up(text("NVML finds neither its UUID {:?} nor its PCI id {:?}", identity->uuid, identity->pci_id),
                 "Check that `nvidia-smi -L` lists it");
}

}  // namespace fulgur::detail
