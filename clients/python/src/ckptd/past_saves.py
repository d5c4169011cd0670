"""The checkpoints that a trainer left in its output folder, in step order."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ckptd import folders
from ckptd.errors import Error
from ckptd.payload import FilePayload

Order = tuple[int, ...]

_WEIGHTS = (".safetensors", ".ckpt", ".pt", ".pth", ".bin", ".distcp")
_RANK_FOLDER = re.compile(r"rank_?\d+")
_UNFINISHED = re.compile(r"^\.|^tmp[-_]|[-_.](tmp|temp|partial|incomplete)(\.|$)")
_LAYOUT_FILE = re.compile(r"strateg", re.IGNORECASE)
# The first that matches a name counts. MindSpore numbers its steps within each epoch.
_NUMBERINGS = [
    ("step-{}", r"(?<![a-z])(?:global_?step|steps?|iter(?:ation)?)[-_=]?(\d+)"),
    ("epoch-{}-step-{}", r"-(\d+)_(\d+)(?:_breakpoint)?$"),
    ("epoch-{}", r"(?<![a-z])(?:epoch|ep)[-_=]?(\d+)"),
    ("step-{}", r"(?<![a-z])(?:checkpoint|ckpt)[-_=.]?(\d+)(?![-_]of[-_]|\d)"),
    ("step-{}", r"^(?:model[-_])?(\d+)$"),
]
# Megatron and DeepSpeed write the number of a checkpoint here once it is whole.
_TRACKERS = ("latest_checkpointed_iteration.txt", "latest")


@dataclass(frozen=True)
class PastSave:
    name: str  # For its version.
    order: Order
    source: str  # Its folder or first file, for people.
    files: dict[str, FilePayload]  # By their paths in the version.
    written_ns: int  # The last change to any of its own files.

    def kinds(self) -> set[str]:
        return {re.sub(r"\d+", "0", path) for path in self.files}

    def ranks(self) -> set[str]:
        return {top for path in self.files if _RANK_FOLDER.fullmatch(top := path.split("/")[0])}


def _number(path: Path) -> tuple[str, Order] | None:
    """The form of its version's name, and the numbers for that."""
    is_file = not path.is_dir()
    if _UNFINISHED.search(path.name) or (is_file and path.suffix not in _WEIGHTS):
        return None
    for form, pattern in _NUMBERINGS:
        if found := re.search(pattern, (path.stem if is_file else path.name).lower()):
            return form, tuple(map(int, found.groups()))
    return None


def _files_of(root: Path, paths: list[Path]) -> dict[str, FilePayload]:
    """A lone folder is the version. Anything else keeps its path."""
    if len(paths) == 1 and paths[0].is_dir():
        return folders.scan(paths[0]) if any(p.is_file() for p in paths[0].rglob("*")) else {}
    return {
        (path / inner if path.is_dir() else path).relative_to(root).as_posix(): payload
        for path in paths
        for inner, payload in folders.scan(path).items()
    }


def _group(root: Path, entries: list[Path]) -> tuple[str, dict[Order, list[Path]]]:
    groups: dict[Order, list[Path]] = defaultdict(list)
    forms: dict[str, Path] = {}
    for path in entries:
        if numbered := _number(path):
            forms.setdefault(numbered[0], path)
            groups[numbered[1]].append(path)
    if len(forms) > 1:
        first, second, *_ = (path.relative_to(root) for path in forms.values())
        raise Error(
            f"{first} and {second} are numbered in different ways, so their order is unknown; "
            "choose one kind with --include"
        )
    for paths in groups.values():
        if len({path.parent for path in paths}) < len(paths) and any(p.is_dir() for p in paths):
            raise Error(
                f"{paths[0].name} and {paths[1].name} have the same step; choose one with --include"
            )
    return next(iter(forms), ""), groups


def find(root: Path, is_chosen: Callable[[str], bool]) -> list[PastSave]:
    """One that the trainer deletes meanwhile is left out."""
    children = sorted(root.iterdir())
    entries = [
        entry
        for child in children
        for entry in (
            sorted(child.iterdir())
            if _RANK_FOLDER.fullmatch(child.name) and child.is_dir()
            else [child]
        )
        if is_chosen(entry.name)
    ]
    form, groups = _group(root, entries)
    layouts = [child for child in children if _LAYOUT_FILE.search(child.name)]
    saves = []
    for order, paths in sorted(groups.items()):
        try:
            own = _files_of(root, paths)
        except (FileNotFoundError, Error):
            if all(path.exists() for path in paths):
                raise
            continue
        if any(path.endswith(_WEIGHTS) for path in own):
            in_ranks = paths[0].parent != root
            files = own | (_layout_files(root, layouts) if in_ranks else {})
            written_ns = max(file.stamp[1] for file in own.values())
            source = paths[0].relative_to(root).as_posix()
            saves.append(PastSave(form.format(*order), order, source, files, written_ns))
    return saves


def _layout_files(root: Path, layouts: list[Path]) -> dict[str, FilePayload]:
    found = [file for path in layouts for file in [path, *path.rglob("*")] if file.is_file()]
    return {file.relative_to(root).as_posix(): FilePayload(file) for file in found}


def lacks(root: Path, save: PastSave, before: PastSave | None) -> str | None:
    """What shows that the trainer is still writing the folder's newest save, if anything does."""
    for tracker in (root / name for name in _TRACKERS):
        said = re.findall(r"\d+", tracker.read_text()[:200]) if tracker.is_file() else []
        if said and int(said[-1]) < save.order[-1]:
            return f"{tracker.name} does not name it yet"
    if save.ranks():
        ranks = {path.name for path in root.iterdir() if _RANK_FOLDER.fullmatch(path.name)}
        if missing := ranks - save.ranks():
            return f"it has no file in {min(missing)} yet"
    if before and (missing := before.kinds() - save.kinds()):
        example = next(path for path in before.files if re.sub(r"\d+", "0", path) in missing)
        return f"it has nothing like {example} yet, which {before.source} has"
    return None
