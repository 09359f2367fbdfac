"""Whatever is written reads back, and whatever is damaged gives a result or a clear error."""

import csv
import gzip
import io
import pickle
import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from everlearn import EverlearnError
from everlearn._data.decode import ImageSpec, decode
from everlearn._data.labels import tidy_label
from everlearn.datasets import load
from tests.helpers import write_image

quick = settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
SIDES = st.integers(5, 12)
GREY = arrays(np.uint8, st.tuples(st.integers(1, 4), SIDES, SIDES))
LABEL = st.text(st.characters(exclude_categories=("Cc", "Cs")), min_size=1).filter(
    lambda text: text == text.strip()
)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def in_memory(save, *arguments, **options):
    save(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


@quick
@given(GREY, st.sampled_from([bytes, gzip.compress]))
def test_idx_files_read_back(tmp_path, images, pack):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(pack(idx(images)))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(pack(idx(images[:, 0, 0])))
    data = load(tmp_path)
    np.testing.assert_array_equal(data.images[..., 0], images)
    np.testing.assert_array_equal(data.labels, images[:, 0, 0])


@quick
@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=3), st.integers(2, 4), st.sampled_from("CF")
)
def test_cifar_pickles_read_back(tmp_path, labels, protocol, order):
    planes = np.random.default_rng(labels).integers(0, 256, (len(labels), 3, 32, 32), np.uint8)
    batch = {"data": planes.reshape(len(labels), -1).copy(order), "labels": labels}
    (tmp_path / "test_batch").write_bytes(pickle.dumps(batch, protocol))
    data = load(tmp_path, "test")
    np.testing.assert_array_equal(data.images, planes.transpose(0, 2, 3, 1))
    assert data.labels.tolist() == labels


@quick
@given(GREY, LABEL)
def test_npz_archives_read_back(tmp_path, images, label):
    np.savez_compressed(tmp_path / "a.npz", images=images, labels=[label] * len(images))
    data = load(tmp_path / "a.npz")
    np.testing.assert_array_equal(data.images[..., 0], images)
    assert set(data.labels.tolist()) == {label}


@quick
@given(
    st.lists(LABEL, min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_manifests_read_back(tmp_path, labels, delimiter, encoding, quoting):
    image = write_image(tmp_path / "a, b.png")
    with (tmp_path / "list.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        writer.writerows([("label", "path"), *((label, image.name) for label in labels)])
    data = load(tmp_path / "list.csv")
    assert data.images == [image] * len(labels)
    assert data.labels.tolist() == [tidy_label(label) for label in labels]


@quick
@given(arrays(np.uint8, (8, 8, 3)), st.sampled_from(["PNG", "TIFF", "BMP", "PPM"]))
def test_lossless_images_read_back(tmp_path, pixels, kind):
    Image.fromarray(pixels).save(tmp_path / "a", kind)
    np.testing.assert_array_equal(decode(tmp_path / "a", ImageSpec(8, 3)), pixels)


@quick
@given(st.sets(st.integers(0, 10**30), min_size=1, max_size=6), st.integers(0, 4))
def test_frames_come_in_the_order_of_their_numbers(tmp_path_factory, numbers, padding):
    root = tmp_path_factory.mktemp("frames")
    for number in numbers:
        (root / f"{number:0{padding}}.png").touch()
    assert [int(file.stem) for file in load(root).images] == sorted(numbers)


PIXELS = np.arange(2 * 3072).astype(np.uint8).reshape(2, -1)
WHOLE = {
    "t10k-images-idx3-ubyte": idx(np.zeros((2, 5, 5), np.uint8)),
    "test_batch.bin": np.c_[np.uint8([1, 2]), PIXELS].tobytes(),
    "test_batch": pickle.dumps({"labels": [1, 2], "data": PIXELS}, 2),
    "a.npz": in_memory(np.savez, images=np.zeros((2, 5, 5), np.uint8), labels=[1, 2]),
    "list.csv": b'path,label\na.png,cat\n"a.png",dog\n',
    "a.png": in_memory(Image.new("P", (9, 9)).save, "PNG"),
}


@pytest.mark.parametrize("name", WHOLE)
@quick
@given(st.integers(0, 200), st.integers(0, 8), st.binary(max_size=8))
def test_a_damaged_file_gives_images_or_a_clear_error(tmp_path, name, place, removed, added):
    write_image(tmp_path / "a.png")
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(idx(np.uint8([1, 2])))
    file, whole = tmp_path / name, WHOLE[name]
    file.write_bytes(whole[: place % len(whole)] + added + whole[place % len(whole) + removed :])
    with suppress(EverlearnError):
        data = load(tmp_path if name.startswith("t") else file, "test")
        assert len(data) > 0
        assert data.labels is None or len(data.labels) == len(data)
        assert (
            isinstance(data.images, np.ndarray)
            or decode(data.images[0], ImageSpec(8, 3)).size == 192
        )
