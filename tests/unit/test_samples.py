import csv
import json

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnose.rehearsal.adapters.torch.loaders import _in_parts
from diagnose.rehearsal.standins import json_objects
from diagnose.rehearsal.standins.array_files import table_bytes, write_rows
from diagnose.rehearsal.standins.file_samples import can_scan, format_of, options_to_load, sample_file
from diagnose.rehearsal.standins.representatives import representatives
from diagnose.rehearsal.standins.row_maps import redirect, spread, stretch


@given(st.lists(st.integers(0, 5), min_size=1, max_size=200), st.integers(1, 20))
def test_a_sample_keeps_the_label_of_every_row(labels, limit):
    data = datasets.Dataset.from_dict({"label": labels})

    positions, places = representatives(data, limit)

    assert list(spread(spread(data, positions), places)["label"]) == labels
    assert len(positions) <= 2 * limit + 6


def test_a_hundred_million_rows_keep_their_order_and_shares_in_a_few_megabytes():
    sample = datasets.Dataset.from_dict({"label": [0] * 300 + [1] * 100})
    pool = pa.default_memory_pool()
    before, highest = pool.bytes_allocated(), pool.max_memory()

    data = stretch(sample, 10**8 + 7)
    positions, places = representatives(data, 1000)
    ones = redirect(data, spread(data, positions), lambda rows: places[rows][rows >= 300])

    assert (len(data), len(positions)) == (10**8 + 7, 400)
    assert [data[row]["label"] for row in (0, 74 * 10**6, 76 * 10**6, -1)] == [0, 0, 1, 1]
    assert len(ones) == pytest.approx(len(data) / 4, rel=0.001)
    assert {ones[0]["label"], ones[-1]["label"]} == {1}
    assert pool.max_memory() <= max(highest, before + 2**25)


@given(st.integers(1, 500), st.integers(1, 20))
def test_shuffling_in_parts_gives_each_row_once(rows, parts):
    assert sorted(_in_parts(rows, min(parts, rows), None)) == list(range(rows))


def test_a_sample_holds_the_row_with_the_highest_tag():
    data = datasets.Dataset.from_dict({"tags": [[-100, 9] if n == 777 else [-100, 1] for n in range(1000)]})

    assert 777 in representatives(data, 10)[0]


def test_a_csv_is_cut_between_records_that_span_lines(tmp_path):
    with open(tmp_path / "big.csv", "w", newline="") as stream:
        csv.writer(stream).writerows([("text", "n"), *((f'one, "two"\nthree {n}\nfour', n) for n in range(20_000))])

    sample = sample_file("csv", str(tmp_path / "big.csv"), str(tmp_path / "sample.csv"), 60_000, ",")

    with open(tmp_path / "sample.csv", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert all(row["text"] == f'one, "two"\nthree {row["n"]}\nfour' for row in rows)
    assert int(rows[-1]["n"]) > 19_900
    assert len(rows) / sample.share == pytest.approx(20_000, rel=0.02)


def test_parquet_is_sampled_from_first_to_last_row_group(tmp_path):
    pq.write_table(pa.table({"n": range(50_000)}), tmp_path / "big.parquet", row_group_size=1000)

    sample = sample_file("parquet", str(tmp_path / "big.parquet"), str(tmp_path / "sample.parquet"), 0, ",")

    numbers = pq.read_table(tmp_path / "sample.parquet")["n"].to_pylist()
    assert (min(numbers), max(numbers) // 1000, round(len(numbers) / sample.share)) == (0, 49, 50_000)


NESTED = [{"id": n, "turns": [{"id": n, "text": 'é, {"id": 1}'}, {"id": 0, "text": "]"}]} for n in range(5000)]


@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"ensure_ascii": False, "separators": (",", ":")}])
def test_a_json_array_is_cut_between_its_own_items(layout, tmp_path):
    (tmp_path / "big.json").write_text(json.dumps(NESTED, **layout), encoding="utf-8-sig")

    sample = sample_file("json", str(tmp_path / "big.json"), str(tmp_path / "sample.json"), 40_000)

    items = json.loads((tmp_path / "sample.json").read_bytes())
    assert all(item == NESTED[item["id"]] for item in items)
    assert items[-1]["id"] > 4900
    assert len(items) == sample.rows == pytest.approx(5000 * sample.share, rel=0.05)


CLASSES = [f"class {number}" for number in range(80)]
TEXTS = [f'{number} \\"}}], \\' + "word " * 40 for number in range(5000)]
LAYOUTS = {
    "a field": lambda n: {"version": 2, "classes": CLASSES, "data": NESTED[:n], "notes": {}},
    "splits": lambda n: {"data": {"train": NESTED[:n], "test": TEXTS[:n]}},
    "columns": lambda n: {"text": TEXTS[:n], "label": [0] * n},
    "columns by index": lambda n: {"text": dict(zip(map(str, range(n)), TEXTS, strict=False))},
    "records by key": lambda n: {f"id{number}": text for number, text in enumerate(TEXTS[:n])},
}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_json_object_keeps_its_layout_and_its_first_records(layout, indent, tmp_path, monkeypatch):
    monkeypatch.setattr(json_objects, "_BLOCK", 4099)  # So that blocks end inside strings and escapes.
    big, small = tmp_path / "big.json", tmp_path / "sample.json"
    big.write_text(json.dumps(LAYOUTS[layout](5000), indent=indent) + "\n", encoding="utf-8-sig")

    first, again = (sample_file("json", str(big), str(small), big.stat().st_size // 10, None, tmp_path) for _ in "12")

    assert json.loads(small.read_bytes()) == LAYOUTS[layout](first.rows)
    assert first == again
    assert (first.rows, first.share) == (pytest.approx(500, rel=0.05), pytest.approx(0.1, rel=0.05))
    assert not can_scan(str(big))


def test_a_zstandard_file_gives_its_first_records(tmp_path):
    lines = [f"{json.dumps(item)}\n".encode() for item in NESTED]
    big, small = tmp_path / "big.jsonl.zst", tmp_path / "sample.jsonl.zst"
    big.write_bytes(b"".join(pa.compress(b"".join(part), "zstd", True) for part in (lines[:100], lines[100:])))

    sample = sample_file(format_of(big.name), str(big), str(small), big.stat().st_size // 10)

    assert pa.input_stream(small).read() == b"".join(lines[: sample.rows])
    assert sample.rows / sample.share == pytest.approx(5000, rel=0.05)


@pytest.mark.parametrize("order", ["C", "F"])
def test_features_and_labels_keep_the_same_rows(order, tmp_path):
    labels = np.arange(5000)
    arrays = {"x": np.array([labels, -labels], ">f4").T.copy(order), "y": labels, "mean": np.zeros(8)}
    for name, array in (arrays | {"objects": labels.astype(object)}).items():
        np.save(tmp_path / name, array)

    sizes = {each.stem: table_bytes(str(each)) for each in tmp_path.iterdir()}
    cuts = [write_rows(str(tmp_path / f"{name}.npy"), str(tmp_path / name), 0.03) for name in "xy"]

    x, y = np.load(tmp_path / "x"), np.load(tmp_path / "y")
    assert sizes == {"x": 80_256, "y": 80_256, "mean": 0, "objects": 0}
    assert cuts == [(150, 0.03)] * 2
    assert (x == arrays["x"][y]).all() and (x.dtype, np.isfortran(x)) == (">f4", order == "F")
    assert (y[0], y[-1], len(set(y))) == (0, 4999, 150)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("one text.json", json.dumps({"data": "words " * 50_000}).encode()),
        ("unfinished.json", json.dumps({"data": NESTED}).encode()[:-2]),
        ("damaged.txt.zst", b"not zstd" * 50_000),
        ("wide.txt", "row\n".encode("utf-16") * 50_000),
        ("damaged.txt.gz", b"not gzip" * 50_000),
        ("damaged.parquet", b"not parquet" * 50_000),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_without_records_is_not_cut(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)

    assert sample_file(format_of(name), str(tmp_path / name), str(tmp_path / f"sample {name}"), 10_000) is None


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rows.csv", {"path": "csv"}),
        ("rows.tsv", {"path": "csv", "delimiter": "\t"}),
        ("rows.jsonl.gz", {"path": "json"}),
        ("rows.csv.parquet", {"path": "parquet"}),
    ],
)
def test_a_file_is_loaded_as_its_name_says(name, options):
    assert options_to_load(name) == options | {"data_files": name}
