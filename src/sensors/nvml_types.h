#pragma once

#include <cstdint>

/// The layouts in which NVML answers, so that building Fulgur needs no `nvml.h`. The tests hold them to that header.
namespace fulgur::detail::nvml {

using Device = void*;

/// How NVML tells the versions of a struct apart.
template <class Struct>
constexpr std::uint32_t version_of(std::uint32_t number) {
  return static_cast<std::uint32_t>(sizeof(Struct)) | number << 24U;
}

struct Utilization {
  std::uint32_t gpu = 0;
  std::uint32_t memory = 0;
};

struct MemoryV1 {
  std::uint64_t total = 0;
  std::uint64_t free = 0;
  std::uint64_t used = 0;
};

struct MemoryV2 {
  std::uint32_t version = version_of<MemoryV2>(2);
  std::uint64_t total = 0;
  std::uint64_t reserved = 0;
  std::uint64_t free = 0;
  std::uint64_t used = 0;
};

inline constexpr int die_sensor = 0;

struct Temperature {
  std::uint32_t version = version_of<Temperature>(1);
  int sensor = die_sensor;
  int celsius = 0;
};

inline constexpr std::uint32_t memory_temperature_field = 82;

enum class ValueType { Double, Uint, Ulong, Ulonglong, Longlong, Int, Ushort };

struct Field {
  std::uint32_t id = 0;
  std::uint32_t scope = 0;
  std::int64_t timestamp = 0;
  std::int64_t latency = 0;
  ValueType type = ValueType::Double;
  int status = 0;
  std::uint64_t bits = 0;  ///< Of a `type`, in the lowest bytes.
};

}  // namespace fulgur::detail::nvml
