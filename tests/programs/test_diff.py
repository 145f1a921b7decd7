import re
import shutil
import unittest

from support import BIN, InScratchFolder


class Diff(InScratchFolder):
    def train(self, name, cause, *step):
        self.run_program(BIN / "audit_subject", name, cause, *step)
        return max((self.folder / name).glob("fulgur_logs/*"))

    def diff(self, a, b, status=1):
        done = self.run_program(BIN / "fulgur", "diff", a, b, status=status)
        return done.stdout + done.stderr

    def blame(self, cause, *step):
        return self.diff(self.train("a", "none", *step), self.train("b", cause, *step))

    def test_equal_runs_are_identical_whether_or_not_ops_are_recorded(self):
        a, b = self.train("a", "none"), self.train("b", "none", "3")
        self.assertEqual(self.diff(a, b, 0), "The runs are identical to step 23.\n")
        self.assertIn("identical at step 24", self.diff(*(next(run.glob("checkpoints/*")) for run in (a, b)), 0))

    def test_an_unseeded_data_set(self):
        self.assertRegex(self.blame("data"), "part at step 12.\nWhat differs first: the data of rank 0")

    def test_a_changed_thread_count(self):
        report = self.blame("threads")
        self.assertIn("the forward pass", report)
        self.assertIn("threads: 1 against 2", report)
        step = re.search(r"audit_step = (\d+)", report)[1]
        self.assertIn("that of aten::sum (op 1 of rank 0)", self.blame("threads", step))

    def test_an_op_that_perturbs_one_gradient(self):
        report = self.blame("gradient", "17")
        self.assertIn('part at step 17.\nWhat differs first: the gradient of "shift", after', report)
        self.assertRegex(report, "that of aten::mul in .*Nudge")

    def test_a_hook_that_draws_or_changes_the_optimizer(self):
        self.assertRegex(self.blame("random"), "step 5.\nWhat differs first: the random state")
        self.assertRegex(self.blame("lr"), "step 9.\nWhat differs first: the optimizer")

    def test_checkpoints_and_runs_without_an_audit(self):
        runs = self.train("a", "none"), self.train("b", "lr")
        report = self.diff(*(next(run.glob("checkpoints/*")) for run in runs))
        self.assertRegex(report, r"(?s)differ at step 24.*scale: by up to.*param_groups/0/lr: 0.001 against 0.5")
        shutil.rmtree(runs[0] / "audit")
        self.assertIn('first differ at step 10, in "loss"', self.diff(*runs))
        self.diff(runs[0], runs[0], 0)

    def test_a_run_that_was_cut_off_and_what_is_no_run(self):
        whole, cut = self.train("a", "none"), self.train("b", "none")
        audit = cut / "audit/0.0.tsv"
        audit.write_bytes(audit.read_bytes()[:1000])
        self.assertIn("agree as far as both go", self.diff(whole, cut))
        self.assertIn("doesn't exist", self.diff(whole, "nothing", 2))
        self.assertIn("a folder with a file", self.diff(whole, audit, 2))


if __name__ == "__main__":
    unittest.main()
