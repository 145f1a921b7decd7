#include "port/shared_library.h"

#include <dlfcn.h>

namespace fulgur::detail::port {

SharedLibrary::SharedLibrary(const std::string& name)
    : handle_(::dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE)), error_(handle_ ? "" : ::dlerror()) {}

SharedLibrary::~SharedLibrary() {
  if (handle_) ::dlclose(handle_);
}

void* SharedLibrary::symbol(const char* name) const { return handle_ ? ::dlsym(handle_, name) : nullptr; }

void* loaded_symbol(const char* name) { return ::dlsym(RTLD_DEFAULT, name); }

std::filesystem::path library_with(const void* address) {
  Dl_info found{};
  return ::dladdr(address, &found) != 0 ? found.dli_fname : "";
}

}  // namespace fulgur::detail::port
