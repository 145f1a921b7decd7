#pragma once

/// The number in an environment variable, or 0.
int setting(const char* variable);

/// While this is on, calls that change the file system are counted and listed on standard output. With FAIL=N the Nth
/// fails with the error ERRNO, and with KILL=N the process is killed instead of making it.
void watch_file_system(bool on);
