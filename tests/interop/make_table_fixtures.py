"""Write the Parquet files in tests/unit/formats/files/."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def main():
    folder = Path(__file__).parents[1] / "unit/formats/files"
    midnights = [datetime(2024, 2, 29), None, datetime(1969, 12, 31)]
    types = {
        "id": [2**53 + 1, -(2**63), 3],
        "count": pa.array([1, None, -3], pa.int8()),
        "double": [1.234, float("nan"), 2.0],
        "tags": [[1], [], None],
        "point": [{"u": 1, "v": 2}] * 3,
        "image": [b"\x89PNG"] * 3,
        "float": pa.array([0.1, 1e-5, 0.1], pa.float32()),
        "flag": [True, None, False],
        "kind": pa.array(["b", "é", "b"]).dictionary_encode(),
        "price": [Decimal("1.5"), None, Decimal("-12345678901234567.891")],
        "day": [date(2024, 2, 29), None, date(1969, 12, 31)],
        "midnight": pa.array(midnights, pa.timestamp("ns")),
        "moment": [datetime(2024, 2, 29, 12, 30, 0, 250_000), *midnights[1:]],
        "zoned": pa.array(midnights, pa.timestamp("us", "Asia/Tokyo")),
        "time": [time(12, 30), None, time(0, 0, 1)],
        "wait": [timedelta(seconds=1.5), None, timedelta(minutes=1)],
        "uuid": pa.array([bytes(range(0, 256, 17)), None, bytes(16)], pa.uuid()),
        "nothing": [None] * 3,
    }
    small = {"write_statistics": False, "use_dictionary": False}
    pq.write_table(pa.table(types), folder / "types.parquet", **small)
    part = pa.table({"x": [1, 2], "y": ["first", "second"]})
    pq.write_table(part, folder / "part.parquet", compression=None, write_page_checksum=True, **small)
    pq.write_table(pa.table({"y": ["third"], "x": [2.5]}), folder / "other_part.parquet", **small)


if __name__ == "__main__":
    main()
