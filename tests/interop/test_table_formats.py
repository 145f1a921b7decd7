"""Parquet, JSON Lines and gzipped files give what the CSV file of the same table gives."""

import gzip
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from support import BIN, InScratchFolder


def frame(rows):
    """read_data prints the columns whose names start with "n" as numbers, and the others as text."""
    random = np.random.default_rng(0)
    gaps = random.random(rows) < 0.1
    columns = {
        "id": 2**53 - rows + 5 + np.arange(rows),
        "hash": random.integers(2**64, size=rows, dtype=np.uint64),
        "count": pd.Series(random.integers(-9, 9, rows), dtype="Int16").mask(gaps),
        "real": np.where(gaps, np.nan, random.normal(size=rows) * 10.0 ** random.integers(-20, 20, rows)),
        "flag": pd.Series(random.random(rows) < 0.5, dtype="boolean").mask(gaps),
        "kind": pd.Categorical(random.choice(["a,b", 'ß"', "語\n\U0001f600"], rows)),
        "note": pd.Series(random.integers(10**6, size=rows).astype(str)).mask(gaps),
    }
    return pd.DataFrame(columns | {f"n_{name}": columns[name] for name in ["count", "real", "flag"]})


class TableFormats(InScratchFolder):
    def read(self, name):
        lines = self.run_program(BIN / "read_data", "table", name).stdout.rstrip("\n").split("\n")
        return [(json.loads(name)[0], json.loads(cells)) for name, cells in zip(lines[::2], lines[1::2], strict=True)]

    def assert_reads_as(self, name, expected):
        found = self.read(name)
        self.assertEqual([column for column, _ in found], [column for column, _ in expected])
        for (column, cells), (_, right) in zip(found, expected, strict=True):
            np.testing.assert_array_equal(np.array(cells, object), np.array(right, object), f"{column} of {name}")

    def error_of(self, name):
        return self.run_program(BIN / "read_data", "table", name, status=1).stderr

    def as_csv(self, table, **options):
        table.to_csv(self.folder / "clean.csv", **options)
        return self.read("clean.csv")

    def test_parquet_in_every_encoding(self):
        table = frame(20_000).assign(
            day=pd.date_range("1960-01-01", periods=20_000),
            hour=pd.date_range("1969-12-01", periods=20_000, freq="h", unit="ns"),
            utc=pd.date_range("2024-01-01", periods=20_000, freq="h", tz="UTC"),
            price=[Decimal(cents).scaleb(-2) for cents in range(-10_000, 10_000)],
        )
        expected = self.as_csv(table)
        for name, options in {
            "plain.parquet": {},
            "groups.pq": {"row_group_size": 3000, "compression": "zstd", "data_page_version": "2.0"},
            "t.parquet.gzip": {"compression": "gzip", "use_dictionary": False, "use_byte_stream_split": ["real"]},
            "spark": {"compression": "lz4", "use_deprecated_int96_timestamps": True, "version": "2.4"},
        }.items():
            with self.subTest(name):
                # That old form of timestamps has no zone.
                columns = [column for column in table if (name, column) != ("spark", "utc")]
                table[columns].to_parquet(self.folder / name, **options)
                self.assert_reads_as(name, [column for column in expected if column[0] in columns])

    def test_an_index_is_a_column_if_it_has_a_name(self):
        table = frame(20)
        for name, indexed in {
            "shuffled": table.sample(frac=1, random_state=0),
            "counted": table.set_axis(pd.RangeIndex(50, 10, -2, name="key")),
            "two": table.set_index(["kind", "hash"]),
        }.items():
            with self.subTest(name):
                indexed.to_parquet(self.folder / name)
                self.assert_reads_as(name, self.as_csv(indexed))

    def test_a_partitioned_folder_has_the_rows_that_pandas_finds(self):
        frame(50).to_parquet(self.folder / "parts", partition_cols=["kind"], index=False)
        self.assert_reads_as("parts", self.as_csv(pd.read_parquet(self.folder / "parts")))

    def test_parts_may_differ_in_their_index_and_types(self):
        table = frame(30)
        parts = [table[:10].assign(note=None), table[10:].sample(frac=1, random_state=0)]
        (self.folder / "parts").mkdir()
        for number, part in enumerate(parts):
            part.to_parquet(self.folder / f"parts/{number}.parquet")
        self.assert_reads_as("parts", self.as_csv(pd.concat(parts)))

    def test_json_and_gzip(self):
        table = frame(300)
        expected = self.as_csv(table)
        table.to_csv(self.folder / "t.tsv.gz", sep="\t")
        self.assert_reads_as("t.tsv.gz", expected)
        # Python's own has NaN for pandas' missing floats and text, and all digits.
        rows = table.to_dict("records")
        (self.folder / "t.json").write_text(json.dumps(rows, indent=2), encoding="utf-16")
        self.assert_reads_as("t.json", expected)
        lines = [json.dumps(row, ensure_ascii=False) + "\r\n" for row in rows]
        (self.folder / "t.jsonl.gz").write_bytes(b"".join(gzip.compress(line.encode()) for line in lines))
        self.assert_reads_as("t.jsonl.gz", expected)
        table = table.drop(columns=["real", "n_real"])
        table.to_json(self.folder / "t.jsonl", orient="records", lines=True)
        self.assert_reads_as("t.jsonl", [column for column in expected if column[0] in table])

    def test_bombs_are_refused(self):
        (self.folder / "t.csv.gz").write_bytes(gzip.compress(b"," * 2**20) * 100)
        self.assertIn("more than 250 times its size", self.error_of("t.csv.gz"))
        repeats = pa.DictionaryArray.from_arrays(np.zeros(10_000, np.int32), ["a" * 2**20])
        pq.write_table(pa.table({"text": repeats}), self.folder / "text.parquet")
        self.assertIn("more than 2 GiB", self.error_of("text.parquet"))

    def test_fit_has_the_same_losses_from_each(self):
        random = np.random.default_rng(0)
        table = pd.DataFrame({"id": 2**60 + np.arange(41), "u": random.normal(size=41).round(5), "v": np.arange(41)})
        table["y"] = np.where(table.u > 0, "high", "low")
        table.to_csv(self.folder / "t.csv", index=False)
        table.to_json(self.folder / "t.jsonl.gz", orient="records", lines=True)
        table.set_index("id").to_parquet(self.folder / "t.parquet")
        logs = set()
        for name in ["t.csv", "t.jsonl.gz", "t.parquet"]:
            data = [f"--data.train={name}", f"--data.val={name}", "--data.target=y", "--data.id=id"]
            trainer = ["--trainer.max_epochs=2", f"--trainer.default_root_dir={name}.run", "--seed_everything=1"]
            self.run_program(BIN / "fulgur", "fit", "--model.mlp=[4]", "--model.loss=cross_entropy", *data, *trainer)
            logs.add(
                tuple(pd.read_csv(self.folder / f"{name}.run/fulgur_logs/version_0/metrics.csv").val_loss.dropna())
            )
        self.assertEqual([len(losses) for losses in logs], [2])
