import os
import re
import unittest
import unittest.mock

from support import BIN, InScratchFolder


class StatsCommand(InScratchFolder):
    def rows(self, gpus):
        """The cells of each row after its name, with the test driver in the place of NVIDIA's."""
        path = os.pathsep.join(filter(None, [str(BIN / "drivers/current"), os.environ.get("LD_LIBRARY_PATH")]))
        with unittest.mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=gpus, LD_LIBRARY_PATH=path):
            done = self.run_program(BIN / "fulgur", "stats")
        self.assertEqual(done.stderr, "")
        return {name: cells for name, *cells in (re.split(" {2,}", line) for line in done.stdout.splitlines())}

    def test_without_a_gpu_the_machine_has_readings_and_the_rest_is_explained(self):
        rows = self.rows("")
        self.assertEqual(rows["Metric"], ["Now", "Unit", "Source", "Meaning"])
        self.assertTrue(0 <= float(rows["cpu_percent"][0]) <= 100)
        self.assertGreater(int(rows["process_rss_bytes"][0]), 10**5)
        self.assertEqual(rows["memory.used (MB)"][:3], ["-", "MiB", "NVML"])

    def test_each_visible_gpu_has_a_column(self):
        rows = self.rows("1,0")
        self.assertEqual(rows["Metric"][:3], ["Now", "GPU 0", "GPU 1"])
        self.assertEqual(rows["memory.used (MB)"][:3], ["-", "2000", "1000"])
        self.assertEqual(rows["fan.speed (%)"][:3], ["-", "-", "0"])


if __name__ == "__main__":
    unittest.main()
