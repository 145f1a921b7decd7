#pragma once

// How configs spell Fulgur's own types: as Lightning does. Nothing here is for use outside Fulgur.

#include <string>
#include <string_view>

#include <fulgur/config/option.h>
#include <fulgur/core/options.h>
#include <fulgur/optim/scheduler.h>

namespace fulgur::detail {

template <>
struct Notation<AcceleratorChoice> {
  static constexpr std::string_view type = "auto | cpu | cuda | gpu | mps";
  static AcceleratorChoice read(const Value& value, const std::string& where);
  static Value write(const AcceleratorChoice& accelerator) { return accelerator.name(); }
};

template <>
struct Notation<Deterministic> {
  static constexpr std::string_view type = "true | warn | false";
  static Deterministic read(const Value& value, const std::string& where);
  static Value write(Deterministic mode);
};

template <>
struct Notation<Devices> {
  static constexpr std::string_view type = "auto, a count or a list of indices";
  static Devices read(const Value& value, const std::string& where);
  static Value write(const Devices& devices);
};

template <>
struct Notation<ValCheckInterval> {
  static constexpr std::string_view type = "count, fraction or duration";
  static ValCheckInterval read(const Value& value, const std::string& where);
  static Value write(const ValCheckInterval& interval);
};

template <>
struct Notation<Precision> {
  static constexpr std::string_view type = "32-true | 64-true | 16-true | bf16-true | 16-mixed | bf16-mixed";
  static Precision read(const Value& value, const std::string& where);
  static Value write(Precision precision);
};

template <>
struct Notation<Profiling> {
  static constexpr std::string_view type = "simple | trace";
  static Profiling read(const Value& value, const std::string& where);
  static Value write(Profiling kind) { return snake_case(enum_name(kind)); }
};

template <>
struct Notation<optim::PerGroup<double>> {
  static constexpr std::string_view type = "float, or one for each group";
  static optim::PerGroup<double> read(const Value& value, const std::string& where);
  static Value write(const optim::PerGroup<double>& numbers);
};

/// A separator, such as a table's. Empty text leaves it unset, and "tab" is a tab.
template <>
struct Notation<std::optional<char>> {
  static constexpr std::string_view type = "text";
  static std::optional<char> read(const Value& value, const std::string& where);
  static Value write(std::optional<char> character);
};

}  // namespace fulgur::detail
