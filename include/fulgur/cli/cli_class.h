#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <typeinfo>
#include <utility>
#include <variant>
#include <vector>

#include <fulgur/cli/notations.h>
#include <fulgur/core/callback.h>
#include <fulgur/loggers/logger.h>
#include <fulgur/optim/optimization.h>

namespace fulgur {

namespace detail {

template <class T>
concept HasOptions = requires { typename T::Options; };

template <class T>
Option describe_options_of() {
  if constexpr (HasOptions<T>) {
    return describe(typename T::Options{});
  } else {
    return struct_option();
  }
}

/// Makes a `T` from `leading` and then its options, if it has any.
template <class T, class Base = T, class... Leading>
std::shared_ptr<Base> construct([[maybe_unused]] const Value& options, const Leading&... leading) {
  if constexpr (HasOptions<T>) {
    return std::make_shared<T>(leading..., read_options<typename T::Options>(options));
  } else {
    return std::make_shared<T>(leading...);
  }
}

template <class Base, class... Leading>
using Maker = std::shared_ptr<Base> (*)(const Value& options, const Leading&...);

using OptimizerMaker = Maker<optim::Optimizer, std::vector<at::Tensor>>;

struct ClassEntry {
  std::variant<Maker<Callback>, Maker<Logger>, OptimizerMaker, Maker<optim::Scheduler>> make;
  /// Empty, it is that of `type`.
  std::string name;
  Option (*options)();
  const std::type_info* type;
};

}  // namespace detail

/// A class that configs can name. Only `cli_class` makes one; its members are not for use outside Fulgur.
using CliClass = detail::ClassEntry;

/// Lets configs choose a callback, logger, optimizer or scheduler of your own, under `name` or else that of the class.
/// `init_args` are the fields of `T::Options`, which its constructor takes: an optimizer's after the parameters.
template <class T>
CliClass cli_class(std::string name = {}) {
  CliClass entry{{}, std::move(name), detail::describe_options_of<T>, &typeid(T)};
  if constexpr (std::derived_from<T, Callback>) {
    entry.make = detail::Maker<Callback>{detail::construct<T, Callback>};
  } else if constexpr (std::derived_from<T, Logger>) {
    entry.make = detail::Maker<Logger>{detail::construct<T, Logger>};
  } else if constexpr (std::derived_from<T, optim::Scheduler>) {
    entry.make = detail::Maker<optim::Scheduler>{detail::construct<T, optim::Scheduler>};
  } else {
    static_assert(std::derived_from<T, optim::Optimizer>, "Register a callback, logger, optimizer or scheduler.");
    entry.make = detail::OptimizerMaker{detail::construct<T, optim::Optimizer>};
  }
  return entry;
}

}  // namespace fulgur
