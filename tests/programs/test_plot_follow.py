"""`fulgur plot --follow`, on a pseudo-terminal and on a pipe."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
import time
import unittest
from pathlib import Path

from support import BIN, InScratchFolder

ENTER, LEAVE, HOME = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l", "\x1b[H"
OWN_SEQUENCES = r"\x1b\[(\?(1049|25|7)[hl]|[HJK]|\d+m)"


class Follower:
    def __init__(self, test, *arguments, terminal=True):
        self.test, self.output, self.seen = test, b"", 0
        self.ours, theirs = pty.openpty() if terminal else os.pipe()
        test.addCleanup(os.close, self.ours)
        if terminal:
            self.resize(80, 24)
        self.process = test.start(
            [BIN / "fulgur", "plot", "--follow", *arguments],
            **dict.fromkeys(["stdout", "stderr"] + ["stdin"] * terminal, theirs),
            env={**os.environ, "TERM": "xterm", "NO_COLOR": ""},
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if terminal else None,
        )
        os.close(theirs)

    def resize(self, columns, rows):
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read(self, timeout):
        """Returns whether there was more."""
        try:
            chunk = os.read(self.ours, 1 << 16) if select.select([self.ours], [], [], timeout)[0] else b""
        except OSError:
            chunk = b""
        self.output += chunk
        return bool(chunk)

    def wait_for(self, pattern):
        """The first screen since the last call that has `pattern`, as plain text."""
        deadline, screens = time.monotonic() + 60, []
        while time.monotonic() < deadline and self.process.poll() is None:
            while self.read(0.05):
                pass
            screens = self.output[self.seen :].decode(errors="replace").split(HOME)
            for screen in (re.sub(OWN_SEQUENCES + "|\r", "", screen) for screen in screens):
                if re.search(pattern, screen):
                    self.seen = len(self.output)
                    return screen
        self.test.fail(f"{pattern!r} never came. The last screen:\n{screens[-1:]}")

    def finish(self):
        while self.read(60):
            pass
        self.test.assertEqual(self.process.wait(60), 0)
        return self.output.decode()

    def bytes_read(self):
        return int(Path(f"/proc/{self.process.pid}/io").read_text().split()[1])


class Follow(InScratchFolder):
    def start(self, command, **options):
        process = self.enterContext(subprocess.Popen(command, cwd=self.folder, **options))
        self.addCleanup(process.kill)
        return process

    def write(self, text, mode="w", run="run"):
        (self.folder / run).mkdir(parents=True, exist_ok=True)
        with open(self.folder / run / "metrics.csv", mode, encoding="utf-8") as file:
            file.write(text)

    def test_a_real_job_from_before_its_start_until_after_its_resume(self):
        follower = Follower(self, "fulgur_logs")
        follower.wait_for('Waiting: there is no "fulgur_logs"')
        fit = [BIN / "digits", "fit", "--trainer.accelerator=cpu", "--trainer.num_threads=1"]
        fit += ["--trainer.max_epochs=100000", "--trainer.callbacks+=DeviceStatsMonitor"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        job = self.start(fit, **quiet)
        screen = follower.wait_for(r"\d+%, epoch \d+/100000, step \d+, [\d.]+ steps/s,?\s+about .* left")
        self.assertRegex(screen, r"CPU [\d.]+% +RAM [\d.]+% +process \d+ MiB +step [\d.]+ ms")
        self.assertRegex(screen, r"train_loss +val_loss\n.*[┤│].*[┤│]")
        self.assertRegex(screen, r"val_acc\n(.*\n)+ +[\d.]+ \(best [\d.]+\)")
        job.kill()
        job.wait()

        # The checkpoint is that of the best epoch, so the file loses its later rows.
        checkpoint = max(self.folder.glob("fulgur_logs/version_0/checkpoints/epoch*.ckpt"))
        epochs = int(re.search(r"epoch=(\d+)", checkpoint.name)[1]) + 3
        self.run_program(*fit, f"--ckpt_path={checkpoint}", f"--trainer.max_epochs={epochs}")
        follower.wait_for(f"100%, epoch {epochs}/{epochs}, step {40 * epochs - 1},")
        os.write(follower.ours, b"\x03")
        live, report = follower.finish().split(LEAVE)
        self.assertTrue(live.startswith(ENTER))
        anew = self.run_program(BIN / "fulgur", "plot", "fulgur_logs", "--metric=*loss", "--metric=val_acc").stdout
        self.assertEqual(re.sub(OWN_SEQUENCES + "|\r", "", report), anew)

    def test_half_a_line_waits_for_its_end(self):
        self.write("step,lo")
        follower = Follower(self, "run")
        follower.wait_for("no rows yet")
        self.write("ss\n0,4\n1,3\n2,1", "a")
        follower.wait_for(r"3 \(best 3\)")
        self.write("2\n3,2", "a")
        follower.wait_for(r"12 \(best 3\)")

    def test_a_file_that_is_written_anew_is_read_anew(self):
        self.write("loss,step\n4,0\n3,1\n")
        follower = Follower(self, "run", "--metric=loss", "--metric=acc")
        self.assertIn('Waiting: "acc" was never logged', follower.wait_for(r"3 \(best 3\)"))
        self.write("loss,step\n1,0\n3,1\n5,2\n")
        follower.wait_for(r"5 \(best 1\)")
        self.write("loss,step\n7,0\n")
        follower.wait_for(r"7 \(best 7\)")
        self.write("loss,step\n7,0\n1,2,3\n")
        self.assertIn("7 (best 7)", follower.wait_for("line 3"))
        self.write("acc,loss,step\n0.5,8,0\n")
        self.assertNotRegex(follower.wait_for(r"acc: 0.5"), "line 3|Waiting")
        self.write("loss,step\n1,0\n2,1\n", run="moved")
        (self.folder / "run").rename(self.folder / "gone")
        follower.wait_for('there is no "run"')
        (self.folder / "moved").rename(self.folder / "run")
        follower.wait_for(r"2 \(best 1\)")

    @unittest.skipUnless(Path("/proc/self/io").exists(), "The kernel doesn't count the bytes that a process reads.")
    def test_only_the_added_rows_are_read(self):
        self.write("loss,step\n" + "".join(f"2.000000000000000,{step}\n" for step in range(50_000)))
        follower = Follower(self, "run")
        follower.wait_for("step 49999")
        before = follower.bytes_read()
        for step in (50_000, 50_001):
            self.write(f"1,{step}\n", "a")
            follower.wait_for(f"step {step}")
        self.assertLess(follower.bytes_read() - before, (self.folder / "run/metrics.csv").stat().st_size / 10)

    def test_events_are_followed_too(self):
        follower = Follower(self, "fulgur_logs")
        command = [BIN / "logger_subject", "tensorboard", '{"version": "0"}']
        for first in (1, 3):
            logger = self.start(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
            for step in (first, first + 1):
                call = {"method": "log_metrics", "content": {"loss": step}, "step": step}
                print(json.dumps(call), file=logger.stdin, flush=True)
                follower.wait_for(rf"{step} \(best 1\)")
            logger.communicate()
        follower.process.terminate()
        anew = self.run_program(BIN / "fulgur", "plot", "fulgur_logs").stdout
        self.assertEqual(re.sub(OWN_SEQUENCES + "|\r", "", follower.finish().split(LEAVE)[1]), anew)

    def test_the_screen_fits_the_terminal_as_it_is_resized(self):
        header = ",".join(f"metric_{i}" for i in range(12))
        for run in range(8):
            self.write(f"{header},step\n" + "1," * 12 + "0\n" + "2.5," * 12 + "9\n", run=f"logs/version_{run}")
        follower = Follower(self, "logs")
        follower.wait_for("metric_0")
        for columns, rows, charts in [(200, 60, 12), (40, 20, 1), (10, 3, 0), (1, 1, 0), (120, 30, 6)]:
            with self.subTest(columns=columns, rows=rows):
                follower.resize(columns, rows)
                screen = follower.wait_for(rf"\A(.{{0,{columns}}}\n){{0,{rows - 1}}}.{{1,{columns}}}\n?\Z")
                while screen.count("└") != charts:
                    screen = follower.wait_for(".")
                self.assertLessEqual(len(screen.split("\n")), rows)
                self.assertLessEqual(max(map(len, screen.split("\n"))), columns)

    def test_ctrl_z_gives_the_terminal_back(self):
        self.write("loss,step\n4,0\n3,1\n")
        follower = Follower(self, "run")
        follower.wait_for("best 3")
        os.write(follower.ours, b"\x1a")
        os.waitpid(follower.process.pid, os.WUNTRACED)
        follower.process.send_signal(signal.SIGCONT)
        while (LEAVE + ENTER + HOME).encode() not in follower.output:
            self.assertTrue(follower.read(60))

    def test_users_text_stays_text(self):
        text = "\x1b]0;x\x07\x9b2J"
        self.write(f"{text},gpu_id: {text}/memory.used (MB),step\n1,5,0\n2,6,1\n", run=f"logs/{text}")
        for terminal in (True, False):
            follower = Follower(self, "logs", text, terminal=terminal)
            follower.wait_for("memory 6 MiB")
            follower.process.terminate()
            self.assertNotRegex(re.sub(OWN_SEQUENCES, "", follower.finish()), "[\x07\x1b\x9b]")

    def test_a_pipe_gets_a_line_for_each_change(self):
        self.write("epoch,loss,step\n0,4,9\n")
        (self.folder / "run/config.yaml").write_text("trainer: {max_epochs: 4, max_steps: 100}\n")
        follower = Follower(self, "run", terminal=False)
        follower.wait_for(r"^run: 10%, epoch 1/4, step 9, last row .* ago, loss=4\n$")
        self.write("1,3,19\n", "a")
        follower.wait_for(r"^run: 50%, epoch 2/4, step 19, .* loss=3\n$")
        follower.process.send_signal(signal.SIGINT)
        self.assertNotIn("\x1b", follower.finish())

    def test_it_ends_when_nobody_reads(self):
        self.write("loss,step\n4,0\n")
        process = self.start([BIN / "fulgur", "plot", "--follow", "run"], stdout=subprocess.PIPE)
        process.stdout.readline()
        process.stdout.close()
        self.assertEqual(process.wait(60), -signal.SIGPIPE)


if __name__ == "__main__":
    unittest.main()
