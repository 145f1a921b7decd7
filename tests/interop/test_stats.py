"""The CPU and memory statistics are psutil's."""

import json
import random
import subprocess
import time
import unittest.mock

import psutil
from support import BIN, InScratchFolder

# Longer than the shortest time over which Fulgur takes a mean, so that both measure since the last sample.
PAUSE = 0.11


def psutil_sample():
    return {
        "cpu_percent": psutil.cpu_percent(),
        "cpu_vm_percent": psutil.virtual_memory().percent,
        "cpu_swap_percent": psutil.swap_memory().percent,
    }


class Stats(InScratchFolder):
    def start(self, root):
        self.program = self.enterContext(
            subprocess.Popen([BIN / "sample_host", root], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        self.program.stdout.readline()

    def sample(self, busy_milliseconds=0):
        time.sleep(PAUSE)
        print(busy_milliseconds, file=self.program.stdin, flush=True)
        return json.loads(self.program.stdout.readline())

    def write_proc(self, ticks, memory):
        proc = self.folder / "proc"
        proc.mkdir(exist_ok=True)
        (proc / "stat").write_text(f"cpu  {' '.join(map(str, ticks))}\n")
        (proc / "meminfo").write_text("".join(f"{name}: {size:>12} kB\n" for name, size in memory.items()))

    def test_the_same_files_give_the_same_numbers(self):
        draw = random.Random(0).randint
        ticks = [10**9] * 10
        self.write_proc(ticks, {})
        self.enterContext(unittest.mock.patch.object(psutil, "PROCFS_PATH", str(self.folder / "proc")))
        self.start(self.folder)
        psutil.cpu_percent()
        for _ in range(30):
            # iowait and steal also go backwards. The last two, the guests', are part of the first two.
            passed = [draw(-300 if column in (4, 7) else 0, 900) for column in range(8)]
            passed += [draw(0, passed[0]), draw(0, passed[1])]
            ticks = [old + new for old, new in zip(ticks, passed, strict=True)]
            total, swap = draw(10**6, 10**9), draw(0, 2) * draw(1, 10**7)
            memory = {"MemTotal": total, "MemFree": draw(0, total), "MemAvailable": draw(1, total * 5 // 4)}
            self.write_proc(ticks, memory | {"SwapTotal": swap, "SwapFree": draw(0, swap)})
            ours, theirs = self.sample(), psutil_sample()
            self.assertEqual({key: ours[key] for key in theirs}, theirs)

    def test_this_machine(self):
        self.start("/")
        process = psutil.Process(self.program.pid)
        self.sample()
        psutil.cpu_percent()
        process.cpu_percent()
        ours = self.sample(busy_milliseconds=1500)
        theirs = psutil_sample() | {"process_cpu_percent": process.cpu_percent()}
        # The two look a moment apart.
        for key, value in theirs.items():
            self.assertAlmostEqual(ours[key], value, delta=5, msg=key)
        self.assertAlmostEqual(ours["process_rss_bytes"] / process.memory_info().rss, 1, delta=0.1)
