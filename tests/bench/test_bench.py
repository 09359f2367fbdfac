import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import everlearn
from everlearn._research.bench import plan
from everlearn._research.bench.recipe import shipped_recipes
from everlearn._research.bench.results import read_results
from everlearn._research.bench.tables import markdown

ROOT = Path(__file__).parents[2]
OWN = "bench bars.toml --out out --method own_learners:"

pytestmark = pytest.mark.usefixtures("recipe")


def runs(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())["runs"]


def test_a_bench_records_and_tabulates_every_seed(run):
    printed = run("bench bars.toml --out out").out
    first, second = runs()
    assert (first["seed"], second["seed"], first["boundaries"]) == (0, 1, [400, 800])
    assert (
        first["settings"] == everlearn.VariGrow(width=0.25, memory_size=100, image_size=12).settings
    )
    assert first["scores"]["last_accuracy"] > 0.9
    assert (first["scores"]["changes_found"], first["scores"]["false_changes"]) == (1, 0)
    assert first["stored_bytes"] > 4 * first["parameters"] > 0
    assert first["data_fingerprint"] == second["data_fingerprint"]
    assert first["versions"]["everlearn"] == everlearn.__version__
    assert printed == Path("out/results.md").read_text(encoding="utf-8")
    assert "| varigrow | 2 |" in printed
    assert "2.0 ± 0.0" in printed


def test_finished_runs_are_kept_and_others_added(run):
    run(f"{OWN}LastLabel --seeds 1")
    assert "1 of 2 runs" in run(f"{OWN}LastLabel").err
    run(f"{OWN}Told --seeds 5")
    assert Path("created.txt").read_text().split() == ["1", "0", "5"]
    assert [(each["seed"], each["told_boundaries"]) for each in runs()] == [
        (0, False),
        (1, False),
        (5, True),
    ]


def test_a_method_with_end_task_is_told_and_marked(run):
    assert "Told † |" in run(f"{OWN}Told --seeds 0").out
    first, second = Path("ended.txt").read_text().split()
    assert (first in "01", second in "46") == (True, True)


def test_the_accuracy_matrix_shows_forgetting(run):
    run(f"{OWN}LastLabel --seeds 0")
    [[when_new], [forgotten, _]], scores = runs()[0]["accuracy_matrix"], runs()[0]["scores"]
    assert forgotten == 0
    assert 0.4 < when_new == pytest.approx(scores["forgetting"], abs=1e-4)


def test_a_failed_run_is_reported_and_tried_again(run):
    outcome = run(f"{OWN}Fragile", expect=1)
    assert "RuntimeError: \\<b\\>broken" in outcome.out
    assert [each["seed"] for each in runs()] == [1]
    Path("mended").touch()
    assert "Failed" not in run(f"{OWN}Fragile").out
    assert [each["seed"] for each in runs()] == [0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [("--set offset=2", "offset is 1, not 2"), ("--fraction 0.5", "fraction is 1.0, not 0.5")],
)
def test_runs_that_cannot_be_compared_are_not_mixed(run, change, message):
    run(f"{OWN}LastLabel --seeds 0 --set offset=1")
    before = Path("out/results.json").read_bytes()
    assert message in run(f"{OWN}LastLabel {change}", expect=2).err
    assert Path("out/results.json").read_bytes() == before


@pytest.mark.release
def test_a_row_that_an_older_release_began_goes_on_only_with_its_settings(run):
    run("bench bars.toml --out out --method er --seeds 0")
    results = json.loads(Path("out/results.json").read_text())
    (old,) = results["runs"]
    old["versions"]["everlearn"], old["settings"]["learning_rate"] = "0.3.0", 0.0123
    del old["settings"]["channels"]  # as if it were new
    Path("out/results.json").write_text(json.dumps(results))
    command = "bench bars.toml --out out --method er --seeds 0,1"
    assert "learning_rate is 0.0123" in run(command, expect=2).err
    assert "another release" in run(f"{command} --set learning_rate=0.0123").err
    assert [each["settings"]["learning_rate"] for each in runs()] == [0.0123] * 2


def test_other_data_is_not_mixed_in(run):
    run(f"{OWN}LastLabel --seeds 0")
    data = dict(np.load("bars.npz"))
    np.savez("bars.npz", images=255 - data["images"], labels=data["labels"])
    assert "data differ" in run(f"{OWN}LastLabel", expect=2).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method nothing", "unknown method 'nothing'"),
        ("--method nowhere:Class", "cannot import nowhere:Class"),
        ("--method own_learners:Path", "must be a class with partial_fit"),
        ("--set widht=2", "widht"),
        ("--set width=-1", "width=-1"),
        ("--set seed=1", "--seeds"),
        ("--seeds one", "--seeds takes whole numbers"),
        ("--seeds -1", "seeds"),
        ("--fraction 0", "fraction"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(run, options, message):
    assert message in run(f"bench bars.toml --out out {options}", expect=2).err
    assert not Path("out").exists()


def test_anothers_results_file_is_left_alone(run):
    Path("out").mkdir()
    Path("out/results.json").write_text("[1]")
    assert "not written by everlearn bench" in run(f"{OWN}LastLabel", expect=2).err
    assert Path("out/results.json").read_text() == "[1]"


@pytest.mark.parametrize("mixes", [False, True])
def test_the_leak_and_reuse_of_known_codes(run, recipe, mixes):
    factors = np.random.default_rng(0).integers(5, size=(900, 2))
    images = np.zeros((900, 12, 12), np.uint8)
    images[:, 0, :2] = factors
    np.savez("bars.npz", images=images, factors=factors)
    old, new = everlearn.datasets.load("bars.npz").factor_names
    text = recipe.read_text().replace("label = [0, 1]", f"{new} = [0]")
    recipe.write_text(text.replace("label = [4, 6]", f"{new} = [1, 2, 3, 4]"))
    run(f"{OWN}Oracle --seeds 0 --set mixes={mixes}")
    scores = runs()[0]["scores"]
    assert scores["leak"] == pytest.approx(float(mixes), abs=0.03)
    assert scores["new_dimensions"] == (not mixes)
    assert (scores[f"reuse.{old}"] > 0.99) != mixes
    assert scores["new_factor_accuracy"] > 0.99


@pytest.mark.slow
@pytest.mark.release
def test_the_floors_recipe_fills_its_tables_and_draws_its_figures(run):
    small = "--fraction 0.02 --set width=0.1 --set image_size=12 --set map_size=4 --seeds 0"
    printed = run(f"bench cudos-floors --out out --method CUDOS {small}").out
    [record], wanted = runs(), shipped_recipes()["cudos-floors"].tables
    assert {m for table in wanted for m in table.measures} - {*record["scores"], *record} == set()
    assert len(record["figures"]) >= 6
    assert all(Path("out", name).read_bytes().startswith(b"\x89PNG") for name in record["figures"])
    assert "Data: Rooms at 12x12, 0.02 times" in printed
    assert "Published, not measured here" in printed


def test_every_shipped_recipe_is_listed_and_can_be_planned(run):
    listed = run("bench --list").out
    for name, recipe in shipped_recipes().items():
        assert name in listed
        assert len(plan.trials(recipe)) >= (1 if name == "cifar100-b0-10-long" else 3)


def test_the_example_learner_joins_the_example_recipe(run):
    for name in ("digits.toml", "nearest_mean.py"):
        shutil.copy(ROOT / "examples" / name, name)
    run("bench digits.toml --out out --method nearest_mean:NearestMean")
    assert runs()[0]["scores"]["last_accuracy"] > 0.8


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/results/*/results.json")), ids=str)
def test_a_kept_result_folder_opens_and_gives_its_tables(path):
    assert markdown(read_results(path.parent)) == path.with_suffix(".md").read_text("utf-8")


@pytest.mark.parametrize("recipe", ["cudos-floors", "split-mnist"])
def test_a_released_result_folder_gives_every_figure_that_it_gave(recipe):
    folder = ROOT / "tests" / "fixtures" / "results-0.3.0" / recipe
    then = (folder / "results.md").read_text("utf-8").splitlines()
    now = markdown(read_results(folder)).splitlines()
    # A table may have gained columns on its right.
    assert [new[: len(old)] for old, new in zip(then, now, strict=True)] == then
