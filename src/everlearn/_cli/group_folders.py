"""`everlearn watch --groups DIR`: a folder of copies for each new kind of image."""

import hashlib
import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from PIL import Image

from everlearn._cli import terminal
from everlearn._core.block import State, digests
from everlearn._core.errors import ImageFileError, explained
from everlearn._core.files import atomic_write
from everlearn._core.text import safe_name
from everlearn._core.wording import counted
from everlearn._data.decode import ImageSpec
from everlearn._data.folders import IMAGE_SUFFIXES, is_unnamed_group
from everlearn._data.images import as_pictures, to_working_size
from everlearn._data.live import is_live
from everlearn._data.pictures import read_bytes
from everlearn._data.video import Frame, frames_of
from everlearn._monitor.groups import Group


class GroupFolders:
    """Only ever adds files, and never to a folder that the user has named.

    Args:
        notes: Remembers where each image went, so that one that the user removed stays away.
        original_of: Gives the member, frame or array with this source, if it is at hand.
    """

    def __init__(
        self,
        root: Path,
        spec: ImageSpec,
        notes: State,
        original_of: Callable[[str], Any],
        private_as: Path | None,
    ) -> None:
        self._root, self._spec, self._original_of = root, spec, original_of
        self._notes, self._frames_in = notes, lru_cache(4)(_frames_by_name)
        self._private_as = private_as
        if notes.get("groups_root") != str(root.resolve()) or not root.exists():
            notes.update(groups_root=str(root.resolve()), copied={})
        with explained(f"use {root} for groups"):
            root.mkdir(parents=True, exist_ok=True)
            files = [file for file in root.glob("*/*") if file.is_file()]
            self._present = {_digest(file.read_bytes()): file.parent.name for file in files}

    def write(self, groups: Sequence[Group]) -> Iterator[str]:
        """Copy the images that are not there yet, and tell of each folder that grew."""
        self._frames_in.cache_clear()  # a video may have grown
        held = {str(id_) for group in groups for id_ in group.image_ids}
        copied = {id_: name for id_, name in self._notes["copied"].items() if id_ in held}
        self._notes["copied"] = copied
        for group in groups:
            fresh = dict(self._uncopied(group, copied))
            if not fresh:
                continue
            folder = self._folder_for([copied.get(str(id_), "") for id_ in group.image_ids])
            for id_, (name, content) in fresh.items():
                with atomic_write(_unused(folder / name), self._private_as) as file:
                    file.write(content)
                copied[id_] = folder.name
            like = "" if group.nearest_label is None else f", most like {group.nearest_label}"
            yield f"Copied {counted(len(fresh), 'image')} to {folder}{like}."

    def _uncopied(
        self, group: Group, copied: dict[str, str]
    ) -> Iterator[tuple[str, tuple[str, bytes]]]:
        for id_, source in zip(group.image_ids, group.sources, strict=True):
            if str(id_) in copied:
                continue
            try:
                content = self._content(source, id_)
            except ImageFileError as error:
                terminal.note(f"not copied: {error}")
                copied[str(id_)] = ""
                continue
            if _digest(content) in self._present:
                copied[str(id_)] = self._present[_digest(content)]
            else:
                yield str(id_), (_file_name(source), content)

    def _content(self, source: str, image_id: int) -> bytes:
        original = self._original_of(source)
        if original is None and is_live(source):
            raise ImageFileError(f"{source} was live, and is gone with the run that saw it")
        if original is None:
            video, is_frame, _ = source.rpartition("#t=")
            original = self._frames_in(video).get(source, source) if is_frame else source
        if isinstance(original, np.ndarray):
            return _png(Image.fromarray(original.squeeze()))
        content = read_bytes(original)
        if isinstance(original, Frame):
            content = _png(Image.open(io.BytesIO(content)))
        if digests(to_working_size(as_pictures([content]), self._spec))[0] != image_id:
            raise ImageFileError(f"{source} has changed since it was watched")
        return content

    def _folder_for(self, earlier: list[str]) -> Path:
        """Where most of the group is, if that still awaits its name."""
        for name, _ in Counter(earlier).most_common():
            if is_unnamed_group(name) and (self._root / name).is_dir():
                return self._root / name
        taken = set(self._notes["copied"].values())
        folders = (self._root / f"new-{number}" for number in count(1))
        return next(each for each in folders if not each.exists() and each.name not in taken)


def _frames_by_name(video: str) -> dict[str, Any]:
    return {str(frame): frame for frame in frames_of(Path(video))}


def _png(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()


def _file_name(source: str) -> str:
    path = PurePath(source)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return safe_name(path.stem) + path.suffix
    return f"{safe_name(path.name[-60:])}.png"  # a frame's time and a row's number come last


def _unused(file: Path) -> Path:
    others = (file.with_stem(f"{file.stem}-{number}") for number in count(2))
    return next(other for other in others if not other.exists()) if file.exists() else file


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
