"""Finding the longest rows of data that is too big to tokenize."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset

from diagnose.rehearsal.standins import long_records
from diagnose.rehearsal.standins.raw_lengths import array_lengths, stored_rows
from diagnose.rehearsal.standins.representatives import representatives

LONG = 'é "quoted", and long ' * 300
TEXTS = [LONG if n == 3456 else "short " * (1 + n % 40) for n in range(5000)]


def write(kind, path, texts):
    if kind == "parquet":
        pq.write_table(pa.table({"text": texts}), path, row_group_size=700)
    elif kind == "csv":
        with open(path, "w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([["text"], *([text.replace("and ", "and\n")] for text in texts)])
    else:
        path.write_text("\n".join(json.dumps({"text": text}) if kind == "json" else text for text in texts))


def read(kind, path):
    if kind == "parquet":
        return pq.read_table(path)["text"].to_pylist()
    with open(path, newline="", encoding="utf-8") as stream:
        if kind == "csv":
            return [row["text"].replace("\n", " ") for row in csv.DictReader(stream)]
        return [json.loads(line)["text"] if kind == "json" else line[:-1] for line in stream]


@pytest.mark.parametrize("kind", ["text", "json", "csv", "parquet"])
def test_the_longest_record_is_found_across_blocks_and_files(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(long_records, "_BLOCK", 2**15)
    paths = [tmp_path / "a", tmp_path / "b"]
    write(kind, paths[0], TEXTS[:2000])
    write(kind, paths[1], TEXTS[2000:])

    share = long_records.write_longest(kind, list(map(str, paths)), str(tmp_path / "longest"), ",", 600)

    assert (share, read(kind, tmp_path / "longest").count(LONG)) == (1, 1)


def test_a_scan_that_runs_out_of_time_says_how_far_it_got(tmp_path, monkeypatch):
    monkeypatch.setattr(long_records, "_BLOCK", 2**15)
    write("text", tmp_path / "a", TEXTS)

    share = long_records.write_longest("text", [str(tmp_path / "a")], str(tmp_path / "longest"), ",", -1)

    assert share == pytest.approx(2**15 / (tmp_path / "a").stat().st_size, rel=0.02)


def test_nested_text_is_summed_and_missing_values_count_nothing():
    chats = pa.array([[{"role": "user", "content": "hello"}, {"role": "bot", "content": None}], None, []])

    assert array_lengths(chats).tolist() == [12, 0, 0]


def test_each_row_is_represented_by_one_of_its_own_length():
    data = Dataset.from_dict({"text": TEXTS, "label": [n % 3 for n in range(5000)]}).shuffle(seed=0)
    texts, labels = list(data["text"]), list(data["label"])

    positions, places = representatives(data, 100, by_length=True)

    assert len(positions) < 400
    for row, stand_in in enumerate(positions[places[stored_rows(data)]].tolist()):
        assert len(texts[stand_in]) == pytest.approx(len(texts[row]), rel=0.03)
        assert labels[stand_in] == labels[row]
