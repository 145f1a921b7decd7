// NVML for the GPUs of gpus.h. Only its real header gives these functions C linkage, so one whose name or parameters
// differ from NVIDIA's is not found. With FULGUR_TEST_NVML_MISMATCH set, it refuses to start.

#include <nvml.h>

#include <cstddef>
#include <cstdlib>
#include <cstring>

#include "gpus.h"
#include "sensors/nvml_types.h"
#include "simulator/machine.h"

namespace {

namespace own = fulgur::detail::nvml;
using fulgur::test::test_gpus;
using fulgur::test::TestGpu;

static_assert(sizeof(own::Utilization) == sizeof(nvmlUtilization_t));
static_assert(sizeof(own::MemoryV1) == sizeof(nvmlMemory_t));
static_assert(own::MemoryV2().version == nvmlMemory_v2);
static_assert(own::Temperature().version == nvmlTemperature_v1);
static_assert(sizeof(own::Field) == sizeof(nvmlFieldValue_t));
static_assert(offsetof(own::Field, bits) == offsetof(nvmlFieldValue_t, value));
static_assert(static_cast<int>(own::ValueType::Ushort) == NVML_VALUE_TYPE_UNSIGNED_SHORT);

#ifdef FULGUR_SIMULATED_DRIVER
constexpr unsigned long long reserved = 0;
unsigned long long total() { return fulgur::simulator::machine().bytes_per_gpu; }
unsigned long long used(const TestGpu& gpu) {
  return fulgur::simulator::machine().bytes_in_use(static_cast<int>(&gpu - test_gpus.data()));
}
#else
constexpr unsigned long long mib = 1 << 20;
constexpr unsigned long long reserved = 384 * mib;
unsigned long long total() { return 16384 * mib; }
unsigned long long used(const TestGpu& gpu) { return gpu.used_mib * mib; }
#endif

int users = 0;

nvmlDevice_t handle(const TestGpu& gpu) { return reinterpret_cast<nvmlDevice_t>(const_cast<TestGpu*>(&gpu)); }

template <class Match>
nvmlReturn_t find(nvmlDevice_t* device, const Match& match) {
  if (users == 0) return NVML_ERROR_UNINITIALIZED;
  for (const TestGpu& gpu : test_gpus) {
    if (&gpu != &test_gpus.back() && match(gpu)) {
      *device = handle(gpu);
      return NVML_SUCCESS;
    }
  }
  return NVML_ERROR_NOT_FOUND;
}

/// `answer` returns whether the GPU has the sensor.
template <class Answer>
nvmlReturn_t ask(nvmlDevice_t device, const Answer& answer) {
  if (users == 0) return NVML_ERROR_UNINITIALIZED;
  const TestGpu& gpu = *reinterpret_cast<const TestGpu*>(device);
  if (gpu.is_lost) return NVML_ERROR_GPU_IS_LOST;
  return answer(gpu) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

/// A sensor that MIG instances lack.
template <class Number>
nvmlReturn_t ask_board(nvmlDevice_t device, Number* value, unsigned base) {
  return ask(device, [&](const TestGpu& gpu) {
    *value = static_cast<Number>(base + gpu.seed);
    return gpu.parent == nullptr;
  });
}

}  // namespace

nvmlReturn_t nvmlInit_v2() {
  if (std::getenv("FULGUR_TEST_NVML_MISMATCH")) return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
  ++users;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown() {
  if (users == 0) return NVML_ERROR_UNINITIALIZED;
  --users;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  return find(device, [&](const TestGpu& gpu) { return gpu.uuid == uuid; });
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* pciBusId, nvmlDevice_t* device) {
#ifdef FULGUR_OLD_DRIVER
  return find(device, [&](const TestGpu& gpu) { return std::strcmp(gpu.pci_id, pciBusId) == 0; });
#else
  // Here this finds nothing, so that it can't cover for a wrongly spelled UUID.
  return find(device, [&](const TestGpu&) { return *pciBusId == 0; });
#endif
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* utilization) {
  ask_board(device, &utilization->gpu, 90);
  return ask_board(device, &utilization->memory, 30);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return ask(device, [&](const TestGpu& gpu) {
    *memory = {.total = total(), .free = total() - reserved - used(gpu), .used = reserved + used(gpu)};
    return true;
  });
}

nvmlReturn_t nvmlDeviceGetFanSpeed(nvmlDevice_t device, unsigned* speed) {
  return ask(device, [&](const TestGpu& gpu) {
    *speed = 10 * gpu.seed;
    return gpu.has_fan && gpu.parent == nullptr;
  });
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* power) { return ask_board(device, power, 250'500); }

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* limit) {
  return ask_board(device, limit, 300'000);
}

#ifdef FULGUR_OLD_DRIVER

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensorType, unsigned* temp) {
  return sensorType == NVML_TEMPERATURE_GPU ? ask_board(device, temp, 60) : NVML_ERROR_INVALID_ARGUMENT;
}

#else

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t* temperature) {
  if (temperature->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  if (temperature->sensorType != NVML_TEMPERATURE_GPU) return NVML_ERROR_INVALID_ARGUMENT;
  return ask_board(device, &temperature->temperature, 60);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return ask(device, [&](const TestGpu& gpu) {
    memory->total = total();
    memory->reserved = reserved;
    memory->used = used(gpu);
    memory->free = total() - reserved - memory->used;
    return true;
  });
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int valuesCount, nvmlFieldValue_t* values) {
  return ask(device, [&](const TestGpu& gpu) {
    for (nvmlFieldValue_t* field = values; field != values + valuesCount; ++field) {
      const bool known = field->fieldId == NVML_FI_DEV_MEMORY_TEMP && gpu.memory_celsius;
      field->nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
      field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
      // Whatever is not the answer is undefined.
      std::memset(&field->value, 0x55, sizeof field->value);
      if (known) field->value.uiVal = *gpu.memory_celsius;
    }
    return true;
  });
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t migDevice, nvmlDevice_t* device) {
  return ask(migDevice, [&](const TestGpu& gpu) {
    if (gpu.parent) *device = handle(*gpu.parent);
    return gpu.parent != nullptr;
  });
}

#endif
