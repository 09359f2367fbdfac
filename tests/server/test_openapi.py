"""Schemathesis, against the server's own description of itself."""

import subprocess
import sys

import pytest

from tests.server.serving import TOKEN, changing_traffic, serving

# Random bytes fit the schema of a file, but are rightly refused as an image.
_NOT_CHECKED = "positive_data_acceptance"


@pytest.mark.slow
def test_every_answer_is_as_the_openapi_file_says(path, tmp_path):
    with serving(path, TOKEN) as client:
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        client.predict(changing_traffic())
        command = [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{client.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {TOKEN}", "--checks", "all"),
            *("--exclude-checks", _NOT_CHECKED, "--max-examples", "15", "--seed", "0"),
        ]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
