"""Tables that Python's csv module writes are read back cell for cell."""

import csv
import json
import random

from support import BIN, InScratchFolder


class Tables(InScratchFolder):
    def test_random_cells_in_every_dialect(self):
        dice = random.Random(0)
        letters = "ab1 ,;|\t\n\"'.ß語\U0001f600"
        for delimiter, encoding, ending, quoting, decimal in [
            (",", "utf-8", "\n", csv.QUOTE_MINIMAL, "."),
            (",", "utf-8-sig", "\r\n", csv.QUOTE_ALL, ","),
            (";", "utf-8-sig", "\r\n", csv.QUOTE_MINIMAL, ","),
            ("\t", "utf-16", "\r\n", csv.QUOTE_MINIMAL, ","),
            ("|", "utf-8", "\r", csv.QUOTE_MINIMAL, "."),
        ]:
            with self.subTest(delimiter=delimiter, encoding=encoding):
                texts = ["".join(dice.choices(letters, k=dice.randrange(8))).strip() for _ in range(500)]
                numbers = [dice.gauss() * 10 ** dice.randrange(-30, 30) for _ in texts]
                with (self.folder / "table.csv").open("w", encoding=encoding, newline="") as file:
                    writer = csv.writer(file, delimiter=delimiter, lineterminator=ending, quoting=quoting)
                    writer.writerow(["text", "number"])
                    writer.writerows(zip(texts, (repr(n).replace(".", decimal) for n in numbers), strict=True))
                lines = self.run_program(BIN / "read_data", "table", "table.csv").stdout.splitlines()
                self.assertEqual([json.loads(line) for line in lines], [["text"], texts, ["number"], numbers])
