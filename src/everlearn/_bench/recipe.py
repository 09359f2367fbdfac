"""Recipes: a stream, the methods to run on it, and the tables to make. See `docs/bench.md`."""

import tomllib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from everlearn._core.errors import FileError, InputError, reason
from everlearn._core.text import guess_encoding

_SHIPPED = Path(__file__).parent / "recipes"
_LARGEST_FILE = 2**20
_LONGEST_PHASE = 10**9

Seeds = Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Phase(_Part):
    data: str = Field(min_length=1)
    where: dict[str, list[int]] = {}
    images: int | None = Field(default=None, ge=1, le=_LONGEST_PHASE)
    """The budget. By default, one pass."""


class Stream(_Part):
    image_size: int = Field(default=32, ge=8, le=256)
    phases: list[Phase] = Field(min_length=1)
    fraction: float = Field(default=1.0, gt=0, le=1000)
    """Of every phase's budget."""


class Entry(_Part):
    """One row of the tables."""

    name: str = Field(min_length=1)
    method: str
    boundaries: bool | None = None
    """Whether to call `end_task`. By default, only if the method cannot do without."""
    settings: dict[str, JsonValue] = {}
    seeds: Seeds | None = None

    @model_validator(mode="before")
    @classmethod
    def _name_by_method(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = {"method": given}
        return {"name": given.get("method", "?"), **given} if isinstance(given, dict) else given


class TableSpec(_Part):
    title: str
    measures: list[str] = Field(min_length=1)
    source: str = "published"
    published: dict[str, dict[str, float]] = {}


class Recipe(_Part):
    title: str
    seeds: Seeds = [0]
    stream: Stream
    settings: dict[str, JsonValue] = {}
    methods: list[Entry] = Field(min_length=1)
    tables: list[TableSpec] = []

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        name, count = Counter(entry.name for entry in self.methods).most_common(1)[0]
        if count > 1:
            raise ValueError(f"two methods are called {name!r}; give each its own name")
        return self


def shipped_recipes() -> dict[str, Recipe]:
    return {path.stem: read_recipe(str(path)) for path in sorted(_SHIPPED.glob("*.toml"))}


def read_recipe(name_or_path: str) -> Recipe:
    shipped = {path.stem: path for path in _SHIPPED.glob("*.toml")}
    path = shipped.get(name_or_path, Path(name_or_path))
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise FileError(
            f"cannot read recipe {name_or_path}: {reason(error)}. "
            f"The named recipes are {', '.join(sorted(shipped))}"
        ) from None
    if len(content) > _LARGEST_FILE:
        raise InputError(f"{path} is over the limit of {_LARGEST_FILE:,} bytes for a recipe")
    try:
        document = tomllib.loads(content.decode(guess_encoding(content)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a TOML file: {reason(error)}") from None
    recipe = checked({"title": path.stem, **document}, str(path))
    return recipe if name_or_path in shipped else _anchored(recipe, path.parent)


def checked(document: Mapping[str, Any], origin: str) -> Recipe:
    try:
        return Recipe.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{origin}: {'; '.join(map(_explain, error.errors()[:3]))}") from None


def _anchored(recipe: Recipe, folder: Path) -> Recipe:
    """Make the paths of a user's data, which start at the recipe's folder, absolute."""

    def anchor(phase: Phase) -> Phase:
        beside = folder / phase.data.replace("\\", "/")
        with suppress(OSError, ValueError):
            if beside.exists():
                return phase.model_copy(update={"data": str(beside.resolve())})
        return phase

    stream = recipe.stream.model_copy(update={"phases": [*map(anchor, recipe.stream.phases)]})
    return recipe.model_copy(update={"stream": stream})


def _explain(problem: Mapping[str, Any]) -> str:
    parts = [f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]]
    place = "".join(parts).lstrip(".")
    if problem["type"] == "extra_forbidden":
        return f"unknown key {place}"
    message = str(problem["msg"]).removeprefix("Value error, ")
    return f"{place}: {message.lower()}" if place else message
