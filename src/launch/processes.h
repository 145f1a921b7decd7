#pragma once

#include <cstring>
#include <sys/wait.h>

#include "base/text.h"

namespace fulgur::detail {

/// A list as `exec` takes it, which points into `words`.
inline std::vector<char*> null_terminated(std::vector<std::string>& words) {
  std::vector<char*> list(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) list[i] = words[i].data();
  return list;
}

/// "exited with status 3" or "was killed by signal 9 (Killed)", for a status from `waitpid`.
inline std::string how_it_ended(int status) {
  if (WIFEXITED(status)) return text("exited with status {}", WEXITSTATUS(status));
  return text("was killed by signal {} ({})", WTERMSIG(status), ::strsignal(WTERMSIG(status)));
}

}  // namespace fulgur::detail
