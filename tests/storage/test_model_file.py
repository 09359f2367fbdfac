import json
import os
import pickle

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import everlearn
from everlearn._storage import model_file
from tests.helpers import bars, small


@pytest.fixture
def path(tmp_path):
    small("varigrow").partial_fit(*bars(100)).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def rewrite(path, change):
    """As another program would, with no regard for the checksums."""
    with safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["everlearn"])
    change(header)
    save_file(load_file(path), path, {"everlearn": json.dumps(header)})


def resave(path, change):
    header, state = model_file.read(path)
    change(header, state)
    model_file.write(path, header, state)


def claim_a_long_header(path):
    path.write_bytes((2**27).to_bytes(8, "little"))
    os.truncate(path, 2**28)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "not an Everlearn model": lambda path: path.write_bytes(pickle.dumps(list(range(99)))),
    "damaged or": lambda path: path.write_bytes(b""),
    "another program": lambda path: save_file({"weight": np.zeros(3)}, path),
    "upgrade Everlearn": lambda path: rewrite(path, lambda h: h.update(format_version=99)),
    "which this version lacks": lambda path: resave(path, lambda h, _: h.update(method="later")),
    "lacks n_seen": lambda path: resave(path, lambda h, _: h.pop("n_seen")),
    "events in its header": lambda path: resave(path, lambda h, _: h.update(events=[{}])),
    "do not fit its header": lambda path: resave(path, lambda _, state: state.pop("memory")),
    "channels=999": lambda path: resave(path, lambda h, _: h.update(image_shape=[8, 8, 999])),
    "header does not match": lambda path: rewrite(path, lambda h: h.update(n_seen=101)),
    "tensors do not match": flip_a_bit,
    "limit of 64 MiB": claim_a_long_header,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_file_is_refused_by_name(path, message):
    DAMAGE[message](path)
    with pytest.raises(everlearn.ModelFileError, match=message) as refusal:
        everlearn.load(path)
    assert str(path) in str(refusal.value)


def test_a_missing_file_is_an_os_error(tmp_path):
    with pytest.raises(OSError, match="No such file") as refusal:
        everlearn.load(tmp_path / "nothing")
    assert isinstance(refusal.value, everlearn.EverlearnError)
