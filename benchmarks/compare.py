"""Measure Fulgur and its peers in turns, and print the tables of docs/reference/performance.md."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

Command = list[str]
HERE = Path(__file__).resolve().parent
PEERS = [sys.executable, "-B", str(HERE / "peers.py")]
SMALL = ("tiny", "mlp", "gpt", "cnn")


def layout_of(name: str) -> list[str]:
    return ["channels_last"] if name in ("cnn", "resnet") else []


def output_of(command: Command) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def last_number(command: Command) -> float:
    return float(output_of(command).split()[-1])


def wall_time(command: Command) -> float:
    start = time.perf_counter()
    output_of(command)
    return time.perf_counter() - start


def best(commands: list[Command], rounds: int, measure: Callable[[Command], float] = last_number) -> list[float]:
    """A shared machine drifts, so the commands take turns."""
    tries = [[measure(command) for command in commands] for _ in range(rounds)]
    return [min(column) for column in zip(*tries, strict=True)]


def median_ratio(first: Command, second: Command, pairs: int) -> float:
    """Steadier than the ratio of two best times, which a single quiet moment decides."""
    return statistics.median(last_number(first) / last_number(second) for _ in range(pairs))


def print_steps(step_time: str, rounds: int, device: str, jax: Path | None) -> None:
    """The last word of each column's command comes after the workload's name."""
    programs = {"Floor (us)": [step_time, "floor"]}
    if find_spec("lightning"):
        names = {"Lightning": "lightning", "Tuned": "tuned", "PyTorch": "pytorch", "Compiled": "compile"}
        programs |= {title: [*PEERS, peer] for title, peer in names.items()}
    if jax:
        programs["JAX"] = [str(jax.absolute()), "-B", str(HERE / "peer_jax.py"), device]
    programs |= {
        "LibTorch": [step_time, "libtorch"],
        "Fulgur": [step_time, "fulgur"],
        "Captured": [step_time, "capture"],
    }
    if device == "cuda":
        programs["Without graphs"] = ["env", "FULGUR_GRAPHS=0", step_time, "capture"]
    print(f"| | {' | '.join(programs)} |\n|{'---|' * (1 + len(programs))}")
    for name in (*SMALL, "resnet"):
        commands = [[*program, name, word, device, *layout_of(name)] for *program, word in programs.values()]
        floor, *others = best(commands, rounds if name in SMALL else 1)
        print(f"| {name} | {floor:.0f} | {' | '.join(f'{one / floor:.2f}' for one in others)} |", flush=True)


def print_pairs(step_time: str, pairs: int, mpich: Path | None) -> None:
    def at_once(command: Command) -> float:
        with ThreadPoolExecutor(2) as pool:
            return max(pool.map(last_number, [command, command]))

    def ratios(name: str) -> list[float]:
        own = [step_time, name]
        floor, plain, captured, ranks = (
            last_number([*own, word, *layout_of(name)]) for word in ("floor", "fulgur", "capture", "ranks")
        )
        found = [plain / floor, captured / floor, 2 * plain / ranks, 2 * plain / at_once(own)]
        if mpich:
            mpiexec = [str(mpich / "bin/mpiexec"), "-genv", "LD_PRELOAD", str(mpich / "lib/libmpi_abi.so.1"), "-n", "2"]
            found.append(2 * plain / last_number([*mpiexec, *own, "mpi", *layout_of(name)]))
        return found

    titles = [f"Medians of {pairs}", "Fulgur", "Captured", "Two ranks", "Two runs", *(["MPI"] if mpich else [])]
    print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}")
    for name in SMALL:
        columns = zip(*(ratios(name) for _ in range(pairs)), strict=True)
        print(f"| {name} | {' | '.join(f'{statistics.median(column):.2f}' for column in columns)} |", flush=True)


def print_other_costs(step_time: str, rounds: int) -> None:
    starts = [[step_time, "tiny", "first_step"], [*PEERS, "tiny", "lightning", "first_step"]]
    print("\nTo the first step: {:.2f} s, and Lightning {:.2f} s.".format(*best(starts, rounds, wall_time)))
    print("Peak memory then: {:.0f} MiB, and Lightning {:.0f} MiB.".format(*best(starts, 1)))
    for name in ("tiny", "mlp"):
        ratio = median_ratio([step_time, name, "virtual"], [step_time, name, "accumulate"], 2 * rounds - 1)
        print(f"Four virtual ranks on {name}: {ratio:.2f} times the accumulation of four batches.")
    ratio = median_ratio([step_time, "tiny", "monitor"], [step_time, "tiny"], 2 * rounds - 1)
    print(f"A DeviceStatsMonitor that doesn't log, on tiny: {ratio:.2f} times the step without it.", flush=True)
    print(output_of([str(Path(step_time).with_name("costs"))]), end="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder that has step_time and costs")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for the table of steps")
    parser.add_argument("--jax", type=Path, help="a Python that has JAX, to measure that too")
    parser.add_argument("--mpich", type=Path, help="the prefix of MPICH 5, to measure two MPI ranks too")
    parser.add_argument("--only-steps", action="store_true", help="leave out the other costs, which are the CPU's")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    step_time = str(arguments.programs.resolve() / "step_time")
    print_steps(step_time, arguments.rounds, arguments.device, arguments.jax)
    if not arguments.only_steps:
        print_pairs(step_time, pairs=7, mpich=arguments.mpich and arguments.mpich.resolve())
        print_other_costs(step_time, arguments.rounds)


if __name__ == "__main__":
    main()
