#include "sensors/nvml.h"

#include <bit>

namespace fulgur::detail {
namespace {

void add_memory(Scalars& readings, const DriverLibrary& library, nvml::Device device) {
  const auto add = [&](const auto& memory) {
    constexpr double mebibyte = 1 << 20;
    readings["memory.used (MB)"] = static_cast<double>(memory.used) / mebibyte;
    readings["memory.free (MB)"] = static_cast<double>(memory.free) / mebibyte;
  };
  // The first version counts as used what the driver sets aside for itself.
  if (nvml::MemoryV2 memory; library.succeeds("nvmlDeviceGetMemoryInfo_v2", device, &memory)) {
    add(memory);
  } else if (nvml::MemoryV1 older; library.succeeds("nvmlDeviceGetMemoryInfo", device, &older)) {
    add(older);
  }
}

std::optional<double> number_in(const nvml::Field& field) {
  if (field.status != 0) return std::nullopt;
  switch (field.type) {
    case nvml::ValueType::Double:
      return std::bit_cast<double>(field.bits);
    case nvml::ValueType::Uint:
      return static_cast<std::uint32_t>(field.bits);
    case nvml::ValueType::Ulong:
    case nvml::ValueType::Ulonglong:
      return static_cast<double>(field.bits);
    case nvml::ValueType::Longlong:
      return static_cast<double>(static_cast<std::int64_t>(field.bits));
    case nvml::ValueType::Int:
      return static_cast<std::int32_t>(field.bits);
    case nvml::ValueType::Ushort:
      return static_cast<std::uint16_t>(field.bits);
  }
  return std::nullopt;
}

void add_temperatures(Scalars& readings, const DriverLibrary& library, nvml::Device board) {
  // Older drivers have only the second function, which CUDA 13 deprecates.
  if (nvml::Temperature die; library.succeeds("nvmlDeviceGetTemperatureV", board, &die)) {
    readings["temperature.gpu (°C)"] = die.celsius;
  } else if (unsigned celsius = 0; library.succeeds("nvmlDeviceGetTemperature", board, nvml::die_sensor, &celsius)) {
    readings["temperature.gpu (°C)"] = celsius;
  }
  nvml::Field field{.id = nvml::memory_temperature_field};
  if (library.succeeds("nvmlDeviceGetFieldValues", board, 1, &field)) {
    // Working memory is not at freezing point: 0 stands for no sensor.
    if (const auto celsius = number_in(field); celsius && *celsius != 0) readings["temperature.memory (°C)"] = *celsius;
  }
}

}  // namespace

Nvml::~Nvml() {
  if (error_.empty()) library_.call("nvmlShutdown");
}

std::optional<Nvml::Gpu> Nvml::find(const GpuIdentity& identity) const {
  nvml::Device device = nullptr;
  const auto found = [&](const char* function, const char* prefix, const std::string& name) {
    return !name.empty() && library_.succeeds(function, (prefix + name).c_str(), &device);
  };
  if (found("nvmlDeviceGetHandleByUUID", "GPU-", identity.uuid) ||
      found("nvmlDeviceGetHandleByUUID", "MIG-", identity.uuid) ||
      found("nvmlDeviceGetHandleByPciBusId_v2", "", identity.pci_id)) {
    nvml::Device parent = nullptr;
    const bool is_instance = library_.succeeds("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", device, &parent);
    return Gpu{device, is_instance ? parent : device};
  }
  return std::nullopt;
}

Scalars Nvml::read(const Gpu& gpu) const {
  Scalars readings;
  if (nvml::Utilization busy; library_.succeeds("nvmlDeviceGetUtilizationRates", gpu.device, &busy)) {
    readings["utilization.gpu (%)"] = busy.gpu;
    readings["utilization.memory (%)"] = busy.memory;
  }
  add_memory(readings, library_, gpu.device);
  add_temperatures(readings, library_, gpu.board);
  const auto add = [&](const char* key, const char* function, double per_unit) {
    if (unsigned value = 0; library_.succeeds(function, gpu.board, &value)) readings[key] = value / per_unit;
  };
  add("fan.speed (%)", "nvmlDeviceGetFanSpeed", 1);
  add("power.draw (W)", "nvmlDeviceGetPowerUsage", 1000);
  add("power.limit (W)", "nvmlDeviceGetEnforcedPowerLimit", 1000);
  return readings;
}

}  // namespace fulgur::detail
