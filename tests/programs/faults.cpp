// These definitions take the place of the C library's, in the program and in its shared libraries.

#include "faults.h"

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <sys/types.h>

namespace {

constexpr int sigkill = 9;
std::atomic<bool> watching;
std::atomic<int> calls;

template <class Result, class... Arguments>
Result real(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(::dlsym(RTLD_NEXT, name))(arguments...);
}

template <class Result, class... Arguments>
Result watched(const char* name, Arguments... arguments) {
  if (watching) {
    real<ssize_t>("write", 1, name, std::strlen(name));
    real<ssize_t>("write", 1, "\n", std::size_t{1});
    const int call = ++calls;
    if (call == setting("KILL")) real<int>("raise", sigkill);
    if (call == setting("FAIL")) {
      errno = setting("ERRNO");
      return -1;
    }
  }
  return real<Result>(name, arguments...);
}

}  // namespace

int setting(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? static_cast<int>(std::strtol(value, nullptr, 10)) : 0;
}

void watch_file_system(bool on) { watching = on; }

// The headers that declare these aren't included: their variadic and inlined forms would be in the way.
extern "C" {
// NOLINTBEGIN(misc-use-internal-linkage)
int open(const char* path, int flags, mode_t mode) { return watched<int>("open", path, flags, mode); }
int fsync(int file) { return watched<int>("fsync", file); }
int rename(const char* from, const char* to) { return watched<int>("rename", from, to); }
int remove(const char* path) { return watched<int>("remove", path); }
ssize_t write(int file, const void* bytes, std::size_t count) {
  return file > 2 ? watched<ssize_t>("write", file, bytes, count) : real<ssize_t>("write", file, bytes, count);
}
// NOLINTEND(misc-use-internal-linkage)
}
