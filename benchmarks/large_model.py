"""Compare large_model with PyTorch's FSDP2 on the same transformer, and print the manual's table of memory.

Usage: large_model.py PATH_OF_LARGE_MODEL
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEPS = 4
WIDTH = 1024
CAP_MIB = 1100


def run_fsdp2() -> None:
    """One rank, which torchrun has started."""
    import torch
    from torch import distributed, nn
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict
    from torch.distributed.fsdp import fully_shard

    distributed.init_process_group("gloo")
    mesh = distributed.init_device_mesh("cpu", (distributed.get_world_size(),))
    blocks = [fully_shard(nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, dropout=0), mesh=mesh) for _ in range(8)]
    model = fully_shard(nn.Sequential(*blocks), mesh=mesh)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    ends = []
    for _ in range(STEPS):
        loss = model(torch.randn(32, 2, WIDTH)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        ends.append(time.perf_counter())
    checkpoint.save(
        dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True)), checkpoint_id="saved"
    )
    peak = torch.tensor(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    distributed.all_reduce(peak, distributed.ReduceOp.MAX)
    if distributed.get_rank() == 0:
        print(peak.item(), (ends[-1] - ends[0]) / (STEPS - 1))
    distributed.destroy_process_group()


def cell(command: list[str]) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
    if done.returncode != 0 and "allocate" not in done.stderr:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return (
        "{:.0f} MiB, {:.2f} s".format(*map(float, done.stdout.split()[-2:]))
        if done.returncode == 0
        else "Out of memory"
    )


def main(program: str) -> None:
    print("| Ranks | ddp | FullShard | ShardGradOp | PyTorch's FSDP2 |\n|---|---|---|---|---|")
    for ranks in ("2", "4"):
        torchrun = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--master-addr=127.0.0.1",
            f"--nproc-per-node={ranks}",
        ]
        commands = [[program, way, ranks] for way in ("ddp", "fsdp", "shard_grad_op")]
        print(
            f"| {ranks} | {' | '.join(map(cell, [*commands, [*torchrun, str(Path(__file__).resolve())]]))} |",
            flush=True,
        )
    capped = [cell([program, way, "4", str(CAP_MIB)]) for way in ("ddp", "fsdp")]
    print(f"| 4, of at most {CAP_MIB} MiB | {' | '.join(capped)} | | |")


if __name__ == "__main__":
    if "RANK" in os.environ:
        run_fsdp2()
    else:
        main(str(Path(sys.argv[1]).resolve()))
