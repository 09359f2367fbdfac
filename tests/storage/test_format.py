"""The container alone, on any state and under any damage."""

import json
import zlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from safetensors.numpy import load_file

from everlearn import FileError, ModelFileError
from everlearn._storage import model_file

HEADER = {
    "method": "varigrow",
    "classes": ["--------", "________"],
    "n_seen": 3,
    "n_contexts": 1,
    "parameters": 6,
    "image_shape": [8, 8, 1],
    "events": [],
    "settings": {"seed": 0},
}
STATE = {"net": {"weight": np.arange(6, dtype=np.float32).reshape(2, 3)}, "steps": 5}
ARRAYS = arrays(
    st.sampled_from([np.uint8, np.int64, np.float32, np.float64, np.bool_]),
    array_shapes(min_dims=0, min_side=0, max_side=3),
)
PLAIN = st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
KEYS = st.text("ab_.", min_size=1, max_size=3)
TREES = st.recursive(
    PLAIN | ARRAYS | ARRAYS.map(np.transpose),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


def exactly(node):
    if isinstance(node, dict):
        return {key: exactly(value) for key, value in node.items()}
    if isinstance(node, list):
        return [exactly(item) for item in node]
    return (node.dtype, node.shape, node.tobytes()) if isinstance(node, np.ndarray) else repr(node)


@pytest.fixture
def path(tmp_path):
    model_file.write(tmp_path / "model", HEADER, STATE)
    return tmp_path / "model"


@settings(
    max_examples=50,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.dictionaries(KEYS, TREES, max_size=3), TREES, st.lists(st.text(), max_size=3))
def test_any_state_reads_back_bit_for_bit(path, state, note, classes):
    written = {**HEADER, "classes": classes, "unfinished": {"note": note}}
    model_file.write(path, written, state)
    header, restored = model_file.read(path)
    assert exactly(restored) == exactly(state)
    assert exactly({name: header[name] for name in written}) == exactly(written)


def test_a_change_to_any_byte_and_a_cut_at_any_byte_are_detected(path):
    whole = path.read_bytes()
    for place in range(len(whole)):
        flipped = bytes([whole[place] ^ 1 << place % 8])
        for content in (whole[:place], whole[:place] + flipped + whole[place + 1 :]):
            path.write_bytes(content)
            with pytest.raises(ModelFileError):
                model_file.read_header(path)


def test_the_file_is_as_documented(path):
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(json.loads(content[8:end])["__metadata__"]["everlearn"])
    blanked = content[8:end].replace(header["header_checksum"].encode(), b"-" * 8, 1)
    assert int(header["header_checksum"], 16) == zlib.crc32(blanked)
    assert int(header["checksum"], 16) == zlib.crc32(content[end:])
    assert header["state"] == {"net": {"weight": {"$tensor": "net/weight"}}, "steps": 5}
    np.testing.assert_array_equal(load_file(path)["net/weight"], STATE["net"]["weight"])


def test_a_file_that_could_not_be_read_back_is_not_written(path, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_HEADER_BYTES", 2000)
    with pytest.raises(FileError, match="past the limit"):
        model_file.write(path, {**HEADER, "classes": list(range(1000))}, STATE)
    assert model_file.read_header(path)["classes"] == HEADER["classes"]
