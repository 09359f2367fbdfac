import io
import itertools

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from torch.utils.data import DataLoader, Subset, TensorDataset

from everlearn import InputError
from everlearn._data import feed
from everlearn._data.images import as_pictures, at_size, sources_of
from everlearn._data.labels import as_labels
from everlearn.datasets import Dataset, load
from tests.helpers import write_classes

PIXELS = np.random.default_rng(0).integers(0, 256, (11, 8, 8, 3), np.uint8)
LABELS = [0, 1, 2] * 3 + [0, 1]
TENSORS = torch.tensor(PIXELS).permute(0, 3, 1, 2)


def encoded(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


FILES = [*map(encoded, PIXELS)]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(feed, "_IMAGES_PER_PART", 4)


def read(images, labels=None):
    pixels, found = [], []
    for part in feed.parts(images, labels):
        pixels.append(at_size(part.images, 8))
        found += [] if part.labels is None else as_labels(part.labels, len(pixels[-1]))
    return np.concatenate(pixels), found


def pairs(images):
    return [*zip(images, LABELS, strict=True)]


WITH_LABELS = {
    "list": lambda: pairs(PIXELS),
    "generator": lambda: iter(pairs(FILES)),
    "dicts": lambda: ({"image": image, "label": label} for image, label in pairs(PIXELS)),
    "batches": lambda: ((PIXELS[i : i + 3], LABELS[i : i + 3]) for i in range(0, 11, 3)),
    "batches of files": lambda: ((FILES[i : i + 3], LABELS[i : i + 3]) for i in range(0, 11, 3)),
    "own data set": lambda: Dataset(images=PIXELS, labels=np.array(LABELS)),
    "torch data set": lambda: Subset(pairs(TENSORS / 255), range(11)),
    "loader": lambda: DataLoader(TensorDataset(TENSORS, torch.tensor(LABELS)), batch_size=5),
    "loader of single items": lambda: DataLoader(pairs(TENSORS), batch_size=None),
    "loader of arrays": lambda: DataLoader(pairs(PIXELS), batch_size=2),
    "loader of files": lambda: DataLoader(pairs(FILES), batch_size=2),
    "loader of plain lists": lambda: DataLoader(pairs(PIXELS), batch_size=2, collate_fn=list),
    "loader of dicts": lambda: DataLoader([{"img": x, "label": y} for x, y in pairs(TENSORS)], 3),
}
WITHOUT_LABELS = {
    "generator": lambda: map(Image.fromarray, PIXELS),
    "batches": lambda: iter(TENSORS.split(3)),
    "torch data set": lambda: TensorDataset(TENSORS),
    "loader": lambda: DataLoader(TENSORS, batch_size=5),
    "loader of tuples": lambda: DataLoader(TensorDataset(TENSORS), batch_size=5),
    "loader of files": lambda: DataLoader(FILES, batch_size=2),
}


@pytest.mark.parametrize("form", WITH_LABELS)
def test_pairs_in_any_holder_give_their_images_and_labels(form):
    pixels, labels = read(WITH_LABELS[form]())
    np.testing.assert_array_equal(pixels, PIXELS)
    assert labels == LABELS


@pytest.mark.parametrize("form", WITHOUT_LABELS)
@pytest.mark.parametrize("given", [None, LABELS], ids=["alone", "labels apart"])
def test_images_in_any_holder(form, given):
    pixels, labels = read(WITHOUT_LABELS[form](), given)
    np.testing.assert_array_equal(pixels, PIXELS)
    assert labels == (given or [])


@pytest.mark.parametrize("wrap", [lambda rows: rows, TensorDataset])
def test_a_loader_of_three_grey_images_gives_no_colour_image(wrap):
    pixels, _ = read(DataLoader(wrap(TENSORS[:, 0]), batch_size=3))
    np.testing.assert_array_equal(pixels, PIXELS[..., :1])


def test_a_data_set_of_paths_with_its_own_read_method(tmp_path):
    folder = load(write_classes(tmp_path, (PIXELS, LABELS)))

    class Photos(Subset):
        def read(self): ...

    photos = Photos([*zip(map(str, folder.images), folder.labels.tolist(), strict=True)], range(11))
    for form in (photos, DataLoader(photos, 2), DataLoader(photos, 2, collate_fn=list)):
        pixels, labels = read(form)
        np.testing.assert_array_equal(pixels, at_size(folder.images, 8))
        assert labels == folder.labels.tolist()


def test_an_endless_stream_is_read_only_as_far_as_needed():
    drawn = itertools.count()
    first = next(feed.parts(PIXELS[0] for _ in drawn))
    assert (len(first.images), next(drawn)) == (4, 4)


def test_large_images_make_a_part_short(monkeypatch):
    monkeypatch.setattr(feed, "_BYTES_PER_PART", 500)
    assert [len(part.images) for part in feed.parts(iter(PIXELS[:5]))] == [2, 2, 1]


def test_a_generator_may_reuse_its_buffer_and_close_its_files(tmp_path):
    def from_one_buffer():
        buffer = np.empty((8, 8), np.uint8)
        for buffer[:] in PIXELS[..., 0]:
            yield buffer

    def from_closing_files():
        for content in FILES:
            with io.BytesIO(content) as file:
                yield file

    first, *rest = map(Image.fromarray, PIXELS)
    first.save(tmp_path / "pages.tif", save_all=True, append_images=rest)
    with Image.open(tmp_path / "pages.tif") as pages:
        np.testing.assert_array_equal(read(ImageSequence.Iterator(pages))[0], PIXELS)
    np.testing.assert_array_equal(read(from_one_buffer())[0], PIXELS[..., :1])
    np.testing.assert_array_equal(read(from_closing_files())[0], PIXELS)


def test_a_lazy_pillow_image_is_turned_once_and_keeps_its_source(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS[0])).save(tmp_path / "a.png", exif=exif)
    (part,) = feed.parts(map(Image.open, [tmp_path / "a.png"]))
    np.testing.assert_array_equal(at_size(part.images, 8), PIXELS[:1])
    assert sources_of(as_pictures(part.images)) == [str(tmp_path / "a.png")]


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (lambda: iter(PIXELS), LABELS[:9], "9 labels but more images"),
        (lambda: iter(PIXELS[:8]), LABELS, "8 images but more labels"),
        (lambda: TensorDataset(TENSORS), LABELS[:9], "11 images but 9 labels"),
        (lambda: iter([*FILES, b"words"]), None, "cannot read image 11"),
        (lambda: [(PIXELS[0], 1, 2)], None, r"pair, not \(ndarray, int, int\)"),
        (lambda: [["a.png", "b.png"]], None, r"pair, not \(str, str\)"),
        (lambda: [(TENSORS[0], torch.eye(3)[0])], None, "labels must be"),
        (lambda: [(PIXELS, [0])], None, r"batch of 11 images has the labels \[0\]"),
        (lambda: [{"photo": PIXELS[0]}], None, "which of photo is the image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_paired_up_is_refused(images, labels, message):
    with pytest.raises(InputError, match=message):
        read(images(), labels)


def test_a_hugging_face_data_set_reads_like_its_folder(tmp_path):
    datasets = pytest.importorskip("datasets")
    folder = load(write_classes(tmp_path, (PIXELS, LABELS), ["ant", "bee", "cat"]))
    large = tmp_path / "large.jpg"  # which Hugging Face would decode at full size
    Image.effect_noise((200, 200), 90).convert("RGB").save(large)
    files, names = [*folder.images, large], [*folder.labels.tolist(), "ant"]
    kinds = {"photo": datasets.Image(), "kind": datasets.ClassLabel(names=["cat", "bee", "ant"])}
    stored = [
        str(file) if row % 2 else {"bytes": file.read_bytes()} for row, file in enumerate(files)
    ]
    rows = datasets.Dataset.from_dict({"photo": stored, "kind": names}, datasets.Features(kinds))
    for form in (rows, rows.with_format("torch"), rows.to_iterable_dataset()):
        pixels, labels = read(form)
        np.testing.assert_array_equal(pixels, at_size(files, 8))
        assert labels == names

    def blacken(batch):
        return {**batch, "pixel_values": torch.zeros(len(batch["kind"]), 3, 8, 8)}

    pixels, labels = read(rows.with_transform(blacken))
    assert (pixels.max(), labels) == (0, names)
    with pytest.raises(InputError, match="splits train, test; pass one"):
        read(datasets.DatasetDict(train=rows, test=rows))
