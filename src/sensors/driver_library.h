#pragma once

#include "base/text.h"
#include "port/shared_library.h"

namespace fulgur::detail {

/// A library of NVIDIA's driver, loaded at run time. Its functions return 0 for success.
class DriverLibrary : public port::SharedLibrary {
 public:
  /// What `call` returns if the library or the function isn't there.
  static constexpr int missing = -1;

  using SharedLibrary::SharedLibrary;

  /// The arguments must have exactly the layout of the function's parameters. Their types' names aren't NVIDIA's, nor
  /// is the result its enum, which is all that UBSan compares.
  template <class... Args>
#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  int call(const char* function, Args... args) const {
    void* address = symbol(function);
    return address ? reinterpret_cast<int (*)(Args...)>(address)(args...) : missing;
  }

  template <class... Args>
  bool succeeds(const char* function, Args... args) const {
    return call(function, args...) == 0;
  }

  /// Calls the `function` that must come first. Returns why the library can't be used, which is empty if it can.
  template <class... Args>
  std::string start(const char* function, Args... args) const {
    if (!error().empty()) return error();
    const int code = call(function, args...);
    return code == 0 ? "" : text("{} returned {}", function, code);
  }
};

}  // namespace fulgur::detail
