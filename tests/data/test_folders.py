import os

import pytest

from everlearn import FileError, InputError
from everlearn.datasets import load
from tests.helpers import listing, tree


def test_junk_is_ignored_and_nested_images_belong_to_the_top_folder(tmp_path):
    junk = [
        ".DS_Store",
        "cat/._a.jpg",
        "__MACOSX/cat/a.jpg",
        ".ipynb_checkpoints/a.png",
        "notes.txt",
    ]
    tree(tmp_path, "cat/B.JPG", "dog/puppies/a.png", "cat/Thumbs.db", *junk)
    (tmp_path / "empty").mkdir()
    data = load(tmp_path)
    assert listing(data, tmp_path) == ["cat/B.JPG", "dog/puppies/a.png"]
    assert (data.labels.tolist(), data.ordered) == (["cat", "dog"], False)


def test_a_flat_folder_is_a_stream_in_natural_order(tmp_path):
    data = load(tree(tmp_path, "frame10.png", "frame2.png", "frame1.png"))
    assert listing(data, tmp_path) == ["frame1.png", "frame2.png", "frame10.png"]
    assert (data.labels, data.ordered) == (None, True)


def test_links_are_followed_but_not_round_in_circles(tmp_path):
    root = tree(tmp_path, "root/cat/a.png", "elsewhere/b.png") / "root"
    (root / "dog").symlink_to(tmp_path / "elsewhere")
    (root / "cat" / "up").symlink_to(tmp_path)
    (root / "again").symlink_to(root)
    (root / "self").symlink_to(root / "self")
    assert listing(load(root), root) == ["cat/a.png", "dog/b.png"]


def test_nothing_to_read(tmp_path):
    with pytest.raises(InputError, match="no images"):
        load(tmp_path)
    with pytest.raises(FileError, match="nor a known data set"):
        load("~missing")


def test_a_web_of_links_gives_each_image_once(tmp_path):
    tree(tmp_path, *(f"cat/{number}/a.png" for number in range(14)))
    for here in range(14):
        for there in range(14):
            (tmp_path / f"cat/{here}/to{there}").symlink_to(tmp_path / f"cat/{there}")
    assert len({file.resolve() for file in load(tmp_path).images}) == len(load(tmp_path)) == 14


def test_a_broken_link_is_listed_and_a_pipe_is_not(tmp_path):
    (tmp_path / "gone.png").symlink_to(tmp_path / "nowhere")
    os.mkfifo(tmp_path / "pipe.png")
    assert listing(load(tmp_path), tmp_path) == ["gone.png"]


def test_accented_classes_match_however_the_system_spells_them(tmp_path):
    assert load(tree(tmp_path, "cafe\u0301/a.png")).labels.tolist() == ["caf\u00e9"]
