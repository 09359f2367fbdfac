"""The JSON that the routes take and give."""

from typing import Annotated, Any, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr

from everlearn._frontend.speeds import Speed

Label = StrictStr | StrictInt
ImageId = Annotated[
    str, Field(pattern="^[0-9a-f]{14}$", description="A digest of the image's pixels.")
]
Map = Annotated[
    list[list[float]],
    Field(description="Rows of cells over the whole upright image. Known images seldom pass 1."),
]
ImageIds = Annotated[list[ImageId], Field(min_length=1)]


def image_id(number: int) -> str:
    """As text, since JavaScript's numbers have too few bits."""
    return f"{number:014x}"


def numbers(ids: list[str]) -> list[int]:
    return [int(text, 16) for text in ids]


class Problem(BaseModel):
    detail: str


_PROBLEMS = {
    400: "The body cannot be parsed.",
    401: "The token is missing or wrong.",
    403: "Another site's page, a token that may only ask, a change under --read-only, or a proxy "
    "under --no-token.",
    404: "There is no such class, group, image, alarm or draft.",
    409: "It does not fit the model as it is now, or there are too many cameras.",
    413: "The body is too large, or has too many files.",
    415: "The body is not multipart/form-data.",
    422: "A value is wrong, or an image cannot be read. Nothing was changed.",
    429: "Too much work is waiting. Try again after Retry-After seconds.",
    503: "The disk refused a write, or a backbone cannot be had.",
}


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": _PROBLEMS[status]} for status in statuses}


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Naming(Request):
    label: Label
    exclude: list[ImageId] = Field([], description="Strays, which are not learned.")


class Images(Request):
    images: ImageIds


class LabelledImages(Images):
    label: Label


class Renaming(Request):
    old: Label
    new: Label


class Merging(Request):
    labels: list[Label] = Field(min_length=1)
    into: Label


class Forgetting(Request):
    label: Label


class Stepping(Request):
    revision: StrictInt | None = Field(
        default=None, description="Refuse if the model has moved past it."
    )
    steps: StrictInt = Field(default=1, ge=1, le=10_000)


class Rebuilding(Request):
    backbone: str | None = Field(None, description="One of the overview's backbones.")
    speed: Speed | None = None


class Decision(Request):
    action: Literal["accept", "close", "reopen"]


class Verdict(Request):
    right: StrictBool | None = Field(description="Null takes a verdict back.")


class Folders(Request):
    paths: list[Annotated[str, Field(pattern="^[^/]+(/[^/]+)*$", max_length=1024)]] = Field(
        min_length=1, max_length=200_000, description="Of every file, such as photos/cat/1.jpg."
    )
    contents: dict[str, Base64Bytes] = Field({}, description="By path, of those that it needs.")
    labelled: bool = Field(True, description="If false, any layout of images will do.")


class FoundClass(BaseModel):
    label: Label | None
    paths: list[str]


class Layout(BaseModel):
    classes: list[FoundClass] = []
    notes: list[str] = Field(default=[], description="What was left out, and why.")
    needs: list[str] = Field(default=[], description="Ask again with the contents of these files.")


class Draft(BaseModel):
    id: str


class Health(BaseModel):
    status: str


class Result(BaseModel):
    name: str
    label: Label
    confidence: float
    novelty: float = Field(description="Higher is less familiar.")
    unknown: bool
    review: bool | None = Field(None, description="With --precision: a person should see it.")
    map: Map | None = None


class Results(BaseModel):
    results: list[Result]


class Changed(BaseModel):
    revision: int = Field(description="Counts the changes to the model.")
    n_seen: int
    classes: list[Label]
    change: str = Field(description="What was done, in words.")
    can_undo: bool
    can_redo: bool
    warning: str | None = Field(description="Names the files that came under two labels.")


class Step(BaseModel):
    change: str
    time: float | None


class History(BaseModel):
    revision: int
    done: list[Step]
    undone: list[Step]


class Event(BaseModel):
    id: int
    kind: str
    sample: int = Field(description="How many images had been answered when it was raised.")
    start: int = Field(description="The position of the image at which the change began.")
    context: int
    causes: list[str]
    score: float
    threshold: float
    camera: str | None
    time: float
    status: Literal["open", "accepted", "closed"]


class Alarms(BaseModel):
    alarms: list[Event]


class Status(BaseModel):
    classes: list[Label]
    n_seen: int = Field(description="Images that the model has been taught.")
    n_answered: int = Field(description="Images that have been answered and watched.")
    events: list[Event] = Field(description="The monitor's alarms, oldest first.")


class Picture(BaseModel):
    id: ImageId
    name: str


class Group(BaseModel):
    id: int
    size: int
    nearest_label: Label | None
    cameras: list[str] = Field(description="The named ones that saw it, the commonest first.")
    images: list[Picture]


class Groups(BaseModel):
    groups: list[Group]


class Guess(BaseModel):
    label: Label
    probability: float


class Doubt(Picture):
    unknown: bool
    guesses: list[Guess]


class Inbox(Groups):
    doubtful: list[Doubt] = Field(description="The most useful to label first.")


class ClassQuality(BaseModel):
    n_images: int
    precision: float | None
    recall: float | None
    confusions: dict[str, int] = Field(description="Its images that were taken for other classes.")


class Score(BaseModel):
    accuracy: float
    interval: list[float] = Field(description="The ends of a 95% interval.")
    n_images: int


class Quality(Score):
    n_different: int = Field(description="With near copies counted once.")
    classes: dict[str, ClassQuality]


class Drawn(BaseModel):
    id: int
    image: Picture
    label: Label = Field(description="The answer that was given.")
    camera: str | None
    time: float


class Audit(BaseModel):
    offered: list[Drawn]
    live: Score | None = Field(description="Of the latest 200 answers that were checked.")
    passed: Score | None = Field(description="Of those among them that needed no review.")
    since: float | None = Field(description="When the oldest of them was given.")


class Pictures(BaseModel):
    images: list[Picture]
    total: int


class Suspect(Picture):
    label: Label
    suggested: Label


class Suspects(BaseModel):
    suspects: list[Suspect]


class ClassSummary(BaseModel):
    label: Label
    learned: int
    answered: int = Field(description="Recent images that got this label and were not unknown.")
    pictures: list[ImageId]


class TrafficBin(BaseModel):
    time: float = Field(description="When its period began.")
    start: int = Field(description="The position of its first image.")
    images: int
    unknown: int


class Camera(BaseModel):
    name: str = Field(description="Empty for the images that came with no camera.")
    n_answered: int
    last_time: float
    recent: int = Field(description="Its images among the kept traffic.")
    unknown: int
    in_doubt: int = Field(description="Of those, how many needed review.")
    open_alarms: int


class Alarm(BaseModel):
    event: Event
    time: float
    began: float | None = Field(description="The time at which the change began.")
    nearest_label: Label | None
    before: list[ImageId]
    after: list[ImageId]


class Expert(BaseModel):
    held_out: int = Field(description="The lessons that it was judged on, and had not seen.")
    accuracy_without: float
    accuracy_with: float


class Overview(BaseModel):
    name: str
    backbone: str
    speed: Speed
    backbones: list[str] = Field(description="To rebuild on; none if the model keeps no lessons.")
    rebuilding: float | None = Field(description="The share of a rebuild that is done.")
    experts: list[Expert] = Field(description="Those that have a say, the oldest first.")
    training: bool = Field(description="Whether an expert is being trained behind the answers.")
    revision: int
    last_change: str | None = Field(description="In words, if it can be undone.")
    n_seen: int
    n_answered: int
    n_alarms: int
    read_only: bool
    unknown_rate: float = Field(description="As asked, or the lowest that the lessons can keep.")
    precision: float | None = Field(description="At which answers are marked for review.")
    review_obstacle: str | None = Field(description="Why the lessons do not show that precision.")
    troubles: list[str] = Field(description="With the webhook, or with a new model file.")
    has_maps: bool
    monitor_obstacle: str | None = Field(description="Why the traffic is not being watched.")
    classes: list[ClassSummary]
    cameras: list[Camera]
    bin_seconds: int
    traffic: list[TrafficBin]
    alarms: list[Alarm] = Field(description="The open ones and then the others, the latest first.")
