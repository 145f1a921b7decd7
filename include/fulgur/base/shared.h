#pragma once

#include <concepts>
#include <memory>
#include <utility>

namespace fulgur {

/// A parameter that takes any kind of `Base`: by value, which is moved in, or by smart pointer, which lets the caller
/// keep a handle to it or choose its type at run time.
template <class Base>
class Shared : public std::shared_ptr<Base> {
 public:
  Shared() = default;

  template <std::derived_from<Base> Derived>
  Shared(Derived object) : std::shared_ptr<Base>(std::make_shared<Derived>(std::move(object))) {}

  template <std::derived_from<Base> Derived>
  Shared(std::shared_ptr<Derived> pointer) : std::shared_ptr<Base>(std::move(pointer)) {}

  template <std::derived_from<Base> Derived>
  Shared(std::unique_ptr<Derived> pointer) : std::shared_ptr<Base>(std::move(pointer)) {}
};

}  // namespace fulgur
