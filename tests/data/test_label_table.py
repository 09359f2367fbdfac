import json
import shutil

import pytest

from everlearn import InputError
from everlearn._data.sources import open_source
from everlearn.datasets import load
from tests.helpers import listing, tree

ROWS = [("10.png", "007"), ("more/3.png", "café"), ("2.png", "007")]
CSV = "file_name,label\n" + "".join(f"{name},{label}\n" for name, label in ROWS)
JSONL = "".join(json.dumps({"file_name": name, "label": label}) + "\n" for name, label in ROWS)


def labelled(root, content=CSV, name="metadata.csv"):
    tree(root, *(name for name, _ in ROWS))
    (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", CSV),
        ("metadata.csv", CSV.replace(",", ";").replace("/", "\\").encode("cp1252")),
        ("metadata.csv", CSV.replace("file_name,label", "Photos\nFile Name, Label")),
        ("metadata.csv", CSV + "./2.png,007\n"),
        ("metadata.jsonl", JSONL),
        ("metadata.jsonl", JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("metadata.jsonl", JSONL.encode("utf-16")),
    ],
    ids=lambda value: value if "metadata" in str(value) else "",
)
def test_the_labels_and_order_are_those_of_class_folders(tmp_path, name, content):
    data = load(labelled(tmp_path, content, name))
    assert listing(data, tmp_path) == ["2.png", "10.png", "more/3.png"]
    assert (data.labels.tolist(), data.ordered) == (["007", "007", "café"], False)
    assert data.notes == (f"Read the labels from {tmp_path / name}.",)


def test_a_number_in_json_is_the_class_of_that_name(tmp_path):
    labelled(tmp_path, JSONL.replace('"007"', "7"), "metadata.jsonl")
    assert load(tmp_path).labels.tolist() == ["7", "7", "café"]


def test_the_table_may_lie_in_a_split_or_above_the_splits(tmp_path):
    for split in ("train", "test"):
        labelled(tmp_path / "inside" / split, CSV.replace("007", split))
    above = tree(tmp_path / "above", "train/a.png", "test/a.png")
    (above / "metadata.csv").write_text("file_name,label\ntrain/a.png,x\ntest/a.png,y\n")
    assert set(load(tmp_path / "inside", "test").labels) == {"test", "café"}
    assert (load(above).labels.tolist(), load(above, "test").labels.tolist()) == (["x"], ["y"])


@pytest.mark.parametrize("inside", [".", "photos"])
def test_the_table_may_lie_in_an_archive(tmp_path, inside):
    photos = labelled(tmp_path / "photos")
    archive = shutil.make_archive(
        tmp_path / "a", "zip", photos if inside == "." else tmp_path, inside
    )
    assert load(archive).labels.tolist() == ["007", "007", "café"]


def test_an_image_without_a_row_is_noted_and_still_predicted(tmp_path):
    tree(labelled(tmp_path), "new.png")
    assert "Left out 1 image not in it, such as new.png." in load(tmp_path).notes
    assert len(open_source(tmp_path, "test", labelled=False)) == 4


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", "camera,label\nA,B\n"),
        ("metadata.csv", "file_name,caption\ncat/a.png,asleep\n"),
        ("metadata.jsonl", '{"file_name": "cat/a.png", "objects": {"label": [1]}}'),
    ],
)
def test_other_metadata_leaves_the_class_folders_in_force(tmp_path, name, content):
    (tree(tmp_path, "cat/a.png") / name).write_text(content)
    assert load(tmp_path).labels.tolist() == ["cat"]
    assert load(tmp_path).notes[0].startswith(f"Took no labels from {name}")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("metadata.csv", CSV + "gone.png,x\n", "row 5: there is no file gone.png"),
        ("metadata.csv", CSV + "2.png,\n", "row 5: the label is empty"),
        ("metadata.csv", CSV + "2.png,x\n", "row 5: an earlier row gives 2.png another label"),
        ("metadata.jsonl", JSONL + "[1]", "row 4: it is not one JSON object"),
        ("metadata.jsonl", JSONL + '{"file_name": "2.png"}', "row 4: the label is null"),
        ("metadata.jsonl", JSONL.replace('"007"', "[1, 2]"), r"row 1: the label is \[1, 2\]"),
    ],
    ids=lambda value: value if value.startswith("row") else "",
)
def test_a_bad_row_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        load(labelled(tmp_path, content, name))


def test_a_missing_file_can_be_left_for_skip_bad(tmp_path):
    data = open_source(labelled(tmp_path, CSV + "gone.png,x\n"), "train", missing_ok=True)
    assert data.images[-1] == tmp_path / "gone.png"
