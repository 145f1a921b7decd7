#pragma once

#include <dlfcn.h>
#include <string>

namespace fulgur::detail {

/// A library of NVIDIA's driver, loaded at run time. Its functions return 0 for success.
class DriverLibrary {
 public:
  /// What `call` returns if the library or the function isn't there.
  static constexpr int missing = -1;

  // The driver starts threads and registers exit handlers, so its code must stay mapped.
  explicit DriverLibrary(const std::string& name)
      : handle_(::dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE)), error_(handle_ ? "" : ::dlerror()) {}
  DriverLibrary(const DriverLibrary&) = delete;
  DriverLibrary& operator=(const DriverLibrary&) = delete;
  ~DriverLibrary() {
    if (handle_) ::dlclose(handle_);
  }

  /// Why the library didn't load. Empty if it did.
  const std::string& error() const { return error_; }

  /// The arguments must have exactly the layout of the function's parameters. Their types' names aren't NVIDIA's, nor
  /// is the result its enum, which is all that UBSan compares.
  template <class... Args>
#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  int call(const char* function, Args... args) const {
    void* address = handle_ ? ::dlsym(handle_, function) : nullptr;
    return address ? reinterpret_cast<int (*)(Args...)>(address)(args...) : missing;
  }

  template <class... Args>
  bool succeeds(const char* function, Args... args) const {
    return call(function, args...) == 0;
  }

 private:
  void* handle_;
  std::string error_;
};

}  // namespace fulgur::detail
