#include "launch/followers.h"

#include <cerrno>
#include <csignal>
#include <fcntl.h>
#include <filesystem>
#include <sys/wait.h>
#include <unistd.h>

#include "base/messages.h"
#include "launch/processes.h"
#include "port/port.h"

namespace fulgur::detail {
namespace {

std::filesystem::path present_folder() noexcept {
  std::error_code deleted;
  return std::filesystem::current_path(deleted);
}

/// Relative paths among the arguments mean this folder, wherever the program has gone since.
const std::filesystem::path first_folder = present_folder();

}  // namespace

int run_again(std::vector<std::string> words, std::string setting) {
  const std::filesystem::path program = port::program_file();
  std::vector<std::string> settings = port::environment();
  settings.insert(settings.begin(), std::move(setting));
  const std::vector<char*> arguments = null_terminated(words);
  const std::vector<char*> environment = null_terminated(settings);

  const int leader = ::getpid();
  const int child = ::fork();
  require(child >= 0, "Trainer: can't start another rank: {}. Lower devices.", std::generic_category().message(errno));
  if (child > 0) return child;
  // Other threads' locks stay locked in the copy, so it makes nothing but system calls.
  port::signal_when_orphaned(SIGKILL);
  ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  if (::getppid() == leader && ::chdir(first_folder.c_str()) == 0) {
    ::execve(program.c_str(), arguments.data(), environment.data());
  }
  ::_exit(127);
}

void Followers::start(const Placement& leader) {
  for (std::int64_t local_rank = 1; local_rank < leader.local_size; ++local_rank) {
    ranks_[run_again(port::program_arguments(), follower_setting(local_rank, leader.port))] = leader.rank + local_rank;
  }
}

std::optional<Followers::Ending> Followers::reap() {
  for (const auto& entry : ranks_) {
    const auto [process, rank] = entry;  // A copy, which outlives the entry.
    int status = 0;                      // It stays so in a program that ignores SIGCHLD, where waiting fails.
    if (::waitpid(process, &status, WNOHANG) == 0) continue;
    ranks_.erase(process);
    return Ending{rank, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), how_it_ended(status)};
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

}  // namespace fulgur::detail
