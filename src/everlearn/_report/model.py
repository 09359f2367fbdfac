"""The chapter on one model, whatever its method."""

from typing import Any

from everlearn._cudos.learner import CUDOS
from everlearn._data.dataset import Dataset
from everlearn._learner.base import Learner
from everlearn._learner.classifier import Classifier
from everlearn._report import cudos, varigrow
from everlearn._report.classifier import accuracy_section, confusion_section, examine
from everlearn._report.page import Chapter, Section, section
from everlearn._report.words import counted, listed, shown
from everlearn._varigrow.learner import VariGrow

_CLASSES_NAMED = 12


def model_chapter(title: str, model: Learner[Any], test: Dataset | None = None) -> Chapter:
    """Reads the model and changes nothing. The labels of `test` are of the model's own type."""
    sentences: list[str]
    sections: list[Section]
    if model.image_shape_ is None:
        headline, sections = "This model has seen no image yet.", []
        sentences = ["Teach it with everlearn learn or partial_fit, then ask for the report again."]
    elif isinstance(model, VariGrow | CUDOS):
        history, sentences, sections = (
            cudos.describe(model, test)
            if isinstance(model, CUDOS)
            else varigrow.describe(model, test)
        )
        headline, sentences = history.headline(), [*history.sentences(), *sentences]
    else:
        headline = f"{counted(model.n_seen_, 'image')} learned."
        sentences, sections = _describe_plainly(model, test)
    sections.append(section("Settings", "settings", settings=model.settings))
    return Chapter(shown(title), headline, sentences, _facts(model), sections)


def _describe_plainly(model: Learner[Any], test: Dataset | None) -> tuple[list[str], list[Section]]:
    sentences, sections = [f"The method {model._METHOD} keeps no timeline of changes."], []
    if isinstance(model, Classifier):
        classes = model.classes_.tolist()
        names = listed(classes, _CLASSES_NAMED)
        sentences.append(f"The model knows {counted(len(classes), 'class')}: {names}.")
        sections.append(accuracy_section(model))
        if test is not None:
            exam = examine(model, test)
            sentences.append(exam.sentence())
            sections.append(confusion_section(exam))
    return sentences, sections


def _facts(model: Learner[Any]) -> dict[str, str]:
    header = model._header()
    counts = {
        "images seen": header["n_seen"],
        "contexts": header["n_contexts"],
        "classes": len(header["classes"]),
        "parameters": header["parameters"],
    }
    facts = {"method": header["method"], **{k: f"{n:,}" for k, n in counts.items() if n}}
    if header["image_shape"]:
        facts["working size"] = "\N{MULTIPLICATION SIGN}".join(map(str, header["image_shape"]))
    return facts
