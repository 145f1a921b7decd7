"""Measure Fulgur and its peers in turns, and print the tables of docs/performance.md."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

Command = list[str]
PEERS = [sys.executable, "-B", str(Path(__file__).resolve().with_name("peers.py"))]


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


def print_steps(step_time: str, rounds: int, device: str) -> None:
    peers = {"lightning": "Lightning", "tuned": "Tuned", "pytorch": "PyTorch"} if find_spec("lightning") else {}
    columns = ["Floor (us)", *peers.values(), "LibTorch", "Fulgur"]
    print(f"| | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}")
    for name, *layout in [["tiny"], ["mlp"], ["cnn"], ["cnn", "channels_last"], ["gpt"]]:
        commands = [[*PEERS, name, peer, *layout] for peer in peers]
        commands += [[step_time, name, "libtorch", *layout], [step_time, name, "floor", *layout], [step_time, name]]
        *others, floor, fulgur = best([[*command, device] for command in commands], rounds)
        ratios = " | ".join(f"{one / floor:.2f}" for one in [*others, fulgur])
        print(f"| {', '.join([name, *layout])} | {floor:.0f} | {ratios} |", flush=True)


def print_other_costs(step_time: str, rounds: int) -> None:
    print()
    for name in ("tiny", "mlp", "gpt"):
        ratio = median_ratio([step_time, name], [step_time, name, "floor"], 3 * rounds)
        print(f"Fulgur against the floor on {name}, as the median of {3 * rounds} pairs: {ratio:.2f}.", flush=True)

    starts = [[step_time, "tiny", "first_step"], [*PEERS, "tiny", "lightning", "first_step"]]
    print("\nTo the first step: {:.2f} s, and Lightning {:.2f} s.".format(*best(starts, rounds, wall_time)))
    print("Peak memory then: {:.0f} MiB, and Lightning {:.0f} MiB.".format(*best(starts, 1)))
    ranks = best([[step_time, "tiny", "ranks"], [*PEERS, "tiny", "lightning", "ranks"]], rounds)
    print("Two ranks on tiny: {:.0f} steps a second, and Lightning {:.0f}.".format(*(1e6 / one for one in ranks)))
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
    parser.add_argument("--only-steps", action="store_true", help="leave out the other costs, which are the CPU's")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    step_time = str(arguments.programs.resolve() / "step_time")
    print_steps(step_time, arguments.rounds, arguments.device)
    if not arguments.only_steps:
        print_other_costs(step_time, arguments.rounds)


if __name__ == "__main__":
    main()
