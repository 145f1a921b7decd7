#include "launch/launchers.h"

#include <fcntl.h>
#include <numeric>
#include <unistd.h>

#include "base/messages.h"
#include "base/random.h"
#include "launch/environment.h"
#include "launch/slurm.h"
#include "port/descriptor.h"

namespace fulgur::detail {
namespace {

/// The same for all ranks of a job, most likely another for the next job, and below the ports that Linux hands out.
std::uint16_t port_for(std::string_view job) {
  return static_cast<std::uint16_t>(15000 +
                                    std::accumulate(job.begin(), job.end(), std::uint64_t{0}, derive_seed) % 14000);
}

std::optional<Launch> described_by(const char* launcher, const char* rank, const char* size, const char* local_rank,
                                   std::optional<std::int64_t> local_size) {
  if (!variable(rank) || !variable(size)) return std::nullopt;
  Launch launch{.launcher = launcher, .rank = *number_variable(rank), .size = *number_variable(size)};
  launch.local_size = std::max<std::int64_t>(local_size.value_or(1), 1);
  launch.local_rank = number_variable(local_rank).value_or(launch.rank % launch.local_size);
  require(launch.rank < launch.size, "Trainer: {} is {}, but {} is {}. Count ranks from 0.", rank, launch.rank, size,
          launch.size);
  launch.local_size = std::max(launch.local_size, launch.local_rank + 1);
  return launch;
}

std::optional<Launch> by_torchrun(std::int64_t expected_size, std::int64_t expected_local_size) {
  std::optional<std::int64_t> local_size = number_variable("LOCAL_WORLD_SIZE");
  if (!local_size && number_variable("WORLD_SIZE") == expected_size) local_size = expected_local_size;
  auto launch = described_by("the launcher", "RANK", "WORLD_SIZE", "LOCAL_RANK", local_size);
  if (launch && variable("TORCHELASTIC_RUN_ID")) launch->launcher = "torchrun";
  if (launch) launch->hosts = variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  return launch;
}

std::optional<Launch> by_mpirun() {
  auto launch = described_by("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
                             number_variable("OMPI_COMM_WORLD_LOCAL_SIZE"));
  // srun sets PMI_RANK too, but only MPICH's mpirun counts the local ranks.
  if (const auto local_size = number_variable("MPI_LOCALNRANKS"); local_size && !launch) {
    launch = described_by("mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", local_size);
  }
  if (const auto job = variable("PMIX_NAMESPACE"); job && launch) launch->port = port_for(*job);
  return launch;
}

// `srun --pty bash` runs the shell as each task, and only the first has a terminal: what is typed there runs once. A
// shell gives each command a process group of its own. The job's name, which Lightning goes by, tells less, since an
// `srun` from that shell or from `salloc`'s has the same.
bool is_typed_into_task() {
  const auto task = number_variable("SLURM_TASK_PID");
  if (!task || !variable("SLURM_PTY_PORT") || ::getpgid(static_cast<pid_t>(*task)) == ::getpgrp()) return false;
  return static_cast<bool>(port::Descriptor(::open("/dev/tty", O_RDONLY | O_CLOEXEC)));
}

// A batch script has SLURM_PROCID and SLURM_NTASKS too, though it is one process. Only srun describes a step.
std::optional<Launch> by_srun() {
  if (!variable("SLURM_STEP_NUM_TASKS") || is_typed_into_task()) return std::nullopt;
  const auto local_size =
      tasks_on_node(variable("SLURM_STEP_TASKS_PER_NODE").value_or(""), number_variable("SLURM_NODEID").value_or(0));
  auto launch = described_by("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", local_size);
  if (!launch) return launch;
  launch->first_host = first_host(variable("SLURM_STEP_NODELIST").value_or(""));
  launch->port = port_for(variable("SLURM_JOB_ID").value_or("") + '.' + variable("SLURM_STEP_ID").value_or(""));
  return launch;
}

}  // namespace

// The innermost launcher comes first: srun may start mpirun's daemons, and either may start torchrun.
std::optional<Launch> find_launch(std::int64_t expected_size, std::int64_t expected_local_size) {
  std::optional<Launch> launch = by_torchrun(expected_size, expected_local_size);
  if (!launch) launch = by_mpirun();
  if (!launch) launch = by_srun();
  return launch && launch->size > 1 ? launch : std::nullopt;
}

std::optional<std::string> missing_srun() {
  const std::int64_t tasks = number_variable("SLURM_NTASKS").value_or(1);
  if (is_typed_into_task() && tasks > 1) {
    return text(
        "this shell is one of {} SLURM tasks, and the others don't take part. For that, start the program "
        "with `srun --overlap`.",
        tasks);
  }
  const bool is_in_script =
      variable("SLURM_JOB_ID") && variable("ENVIRONMENT") == "BATCH" && !variable("SLURM_STEP_ID");
  if (!is_in_script || number_variable("SLURM_TASK_PID") == ::getpid()) return std::nullopt;
  return text(
      "the batch script runs this program without srun, so a signal that `#SBATCH --signal` asks for won't "
      "reach it{}. Start it with `srun`, or with `exec` and `--signal=B:USR1@90`.",
      tasks > 1 ? text(", and SLURM starts none of the job's {} tasks", tasks) : "");
}

}  // namespace fulgur::detail
