"""A sharded run whose checkpoints are at s3://, against the same run with a local folder."""

import itertools
import json
import signal

from servers import WRITER, WithS3


class Sharded(WithS3):
    def tensors(self, file):
        tensors = json.loads(self.call("fulgur", "inspect", "--json", file))["tensors"]
        return {path: tensor for path, tensor in tensors.items() if not path.startswith("callbacks/ModelCheckpoint")}

    def test_a_run_that_is_killed_while_last_is_replaced_ends_the_same(self):
        def kill(request):
            if request.command == "PUT" and "/last.ckpt/.metadata" in request.path and next(count) == 2:
                run.kill()
                return None
            return request.forward()

        count = itertools.count(1)
        run = self.launch("sharded_subject", cwd="run", DIRPATH=self.root, **self.through(kill))
        self.assertEqual(run.wait(), -signal.SIGKILL, run.stderr.read())
        self.assertEqual(
            {"last.ckpt/.metadata", "last.replaced.ckpt/.metadata"} & set(self.keys()), {"last.replaced.ckpt/.metadata"}
        )

        self.call("sharded_subject", cwd="run", DIRPATH=self.root, BACKGROUND=1)
        self.assertIn("resuming from", self.said)
        self.call("sharded_subject", cwd="local", DIRPATH="saved")
        self.call("fulgur", "diff", "run/end.ckpt", "local/end.ckpt")
        saved = self.folder / "local/saved"
        self.assertEqual(self.keys(), [WRITER, *sorted(str(file.relative_to(saved)) for file in saved.glob("*/*"))])
        self.assertEqual(self.tensors(f"{self.root}/last.ckpt"), self.tensors(saved / "last.ckpt"))
