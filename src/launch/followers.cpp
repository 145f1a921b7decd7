#include "launch/followers.h"

#include <cerrno>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

std::filesystem::path present_folder() noexcept {
  std::error_code deleted;
  return std::filesystem::current_path(deleted);
}

/// Relative paths among the arguments mean this folder, wherever the program has gone since.
const std::filesystem::path first_folder = present_folder();

std::vector<std::string> own_arguments() {
  std::ifstream file("/proc/self/cmdline");
  std::vector<std::string> words;
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return words;
}

std::vector<char*> as_c_list(std::vector<std::string>& words) {
  std::vector<char*> list(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) list[i] = words[i].data();
  return list;
}

int run_again(std::string setting) {
  // By name the ranks show in `ps` as what they are. The link still works if the file has been replaced.
  const std::filesystem::path name = std::filesystem::read_symlink("/proc/self/exe");
  const std::filesystem::path program = std::filesystem::exists(name) ? name : "/proc/self/exe";
  std::vector<std::string> words = own_arguments();
  std::vector<std::string> settings{std::move(setting)};
  for (char** entry = environ; *entry != nullptr; ++entry) settings.emplace_back(*entry);
  const std::vector<char*> arguments = as_c_list(words);
  const std::vector<char*> environment = as_c_list(settings);

  const int leader = ::getpid();
  const int child = ::fork();
  require(child >= 0, "Trainer: can't start another rank: {}. Lower devices.", std::generic_category().message(errno));
  if (child > 0) return child;
  // Other threads' locks stay locked in the copy, so it makes nothing but system calls.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  if (::getppid() == leader && ::chdir(first_folder.c_str()) == 0) {
    ::execve(program.c_str(), arguments.data(), environment.data());
  }
  ::_exit(127);
}

}  // namespace

void Followers::start(const Placement& leader) {
  for (std::int64_t local_rank = 1; local_rank < leader.local_size; ++local_rank) {
    ranks_[run_again(follower_setting(local_rank, leader.port))] = leader.rank + local_rank;
  }
}

std::optional<Followers::Ending> Followers::reap() {
  for (const auto& entry : ranks_) {
    const auto [process, rank] = entry;  // A copy, which outlives the entry.
    int status = 0;                      // It stays so in a program that ignores SIGCHLD, where waiting fails.
    if (::waitpid(process, &status, WNOHANG) == 0) continue;
    ranks_.erase(process);
    if (WIFEXITED(status)) return Ending{rank, WEXITSTATUS(status), text("exited with status {}", WEXITSTATUS(status))};
    const int signal = WTERMSIG(status);
    return Ending{rank, 128 + signal, text("was killed by signal {} ({})", signal, ::strsignal(signal))};
  }
  return std::nullopt;
}

void Followers::kill_all() {
  for (const auto& [process, rank] : ranks_) ::kill(process, SIGKILL);
  for (const auto& [process, rank] : ranks_) ::waitpid(process, nullptr, 0);
  ranks_.clear();
}

void Followers::wake_all() const {
  for (const auto& [process, rank] : ranks_) ::kill(process, SIGCONT);
}

// One that has been stopped can't watch, and so is woken.
void outlive_leader() { ::prctl(PR_SET_PDEATHSIG, SIGCONT); }

}  // namespace fulgur::detail
