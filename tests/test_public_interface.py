import pkgutil
import re
from pathlib import Path

import pytest

import everlearn

DOCS = Path(__file__).parent.parent / "docs"


def test_every_exported_name_exists_and_the_rest_is_private():
    assert all(getattr(everlearn, name) for name in everlearn.__all__)
    modules = {module.name for module in pkgutil.iter_modules(everlearn.__path__)}
    assert {name for name in modules if not name.startswith("_")} == {"datasets"}


def test_create_gives_the_named_class():
    assert type(everlearn.create("varigrow")) is everlearn.VariGrow
    assert (
        repr(everlearn.create("cudos", preset="paper", seed=1)) == "CUDOS(seed=1, preset='paper')"
    )
    with pytest.raises(everlearn.InputError, match="varigrow, cudos, er-ace"):
        everlearn.create("nothing")


@pytest.mark.parametrize("method", everlearn.methods())
def test_every_setting_is_documented(method):
    pages = (
        DOCS / name
        for name in ("settings.md", "comparison-methods.md", "comparison-classifiers.md")
    )
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    documented = set(re.findall(r"`(\w+)`", text))
    assert set(everlearn.create(method).settings) <= documented
