import subprocess
import sys
from pathlib import Path

from tests.helpers import bars, write_classes

SLOW_TO_IMPORT = {"jinja2", "matplotlib", "pandas", "scipy", "sklearn", "transformers"}


def test_predict_imports_no_library_that_answers_do_not_need(run):
    write_classes(Path("pets"), bars(12))
    run("learn pets --model m")
    line = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "everlearn",
        "predict",
        "pets",
        "--model",
        "m",
    ]
    log = subprocess.run(line, check=True, capture_output=True, text=True).stderr
    imported = {row.rpartition("|")[2].strip() for row in log.splitlines()}
    assert "torch" in imported
    assert not imported & SLOW_TO_IMPORT
