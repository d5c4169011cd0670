"""The checkpoints that a trainer left in its output folder, in step order."""

import itertools
import os
import posixpath
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from ckptd import folders
from ckptd.errors import Error
from ckptd.payload import FilePayload

Order = tuple[int, ...]

_WEIGHTS = re.compile(
    r"\.(safetensors|ckpt|pth?(\.tar)?|bin|distcp|gguf|h5|keras|msgpack|npz|pdparams)$"
)
_RANK_FOLDER = re.compile(r"rank_?\d+")
_UNFINISHED = re.compile(r"^\.|^tmp[-_]|[-_.](tmp|temp|partial|incomplete)(\.|$)")
_LAYOUT_FILE = re.compile(r"strateg", re.IGNORECASE)
_NUMBER = r"[-_=]?(\d+(?:(?:\.\d+)?k(?![a-z]))?)"
_STEP = rf"(?<![a-z])(?:global_?step|steps?|iter(?:ation)?){_NUMBER}"
_EPOCH = rf"(?<![a-z])(?:epoch|ep){_NUMBER}"
_BY_EPOCH_AND_STEP, _BY_STEP_WITH_EPOCH = "epoch-{}-step-{}", "step-{1}"
# The first that matches a name counts. MindSpore numbers its steps within each epoch.
_NUMBERINGS = [
    (_BY_STEP_WITH_EPOCH, rf"^(?=.*(?<![a-z])epoch{_NUMBER})(?=.*?{_STEP})"),
    ("step-{}", _STEP),
    (_BY_EPOCH_AND_STEP, r"(?:-|^checkpoint_)(\d+)_(\d+)(?:_breakpoint)?$"),
    ("epoch-{}", _EPOCH),
    ("step-{}", rf"(?<![a-z])(?:checkpoint|ckpt)\.?{_NUMBER}(?![-_]of[-_]|\d)"),
    ("step-{}", rf"^(?:model|optim|optimizer)?{_NUMBER}$"),
]
# What a later launch adds to a name that is taken: Lightning's -v1, and MindSpore's net_1-.
_LIGHTNING_REPEAT = re.compile(r"-v\d+(?=\.ckpt$)")
_MINDSPORE_NAME = re.compile(r"(.*)-\d+_\d+(?:_breakpoint)?\.(?:ckpt|safetensors)")
# Megatron and DeepSpeed write the number of a checkpoint here once it is whole.
_TRACKERS = ("latest_checkpointed_iteration.txt", "latest")
_LONGEST_TRACKER = 200
_ZIP_START = b"PK\x03\x04"


@dataclass(frozen=True)
class PastSave:
    name: str  # For its version.
    order: Order
    source: str  # Its folder or first file, for people.
    own: dict[str, FilePayload]  # By their paths in the version.
    layouts: dict[str, FilePayload]  # The strategy files, which all checkpoints share.
    fault: str | None = None  # Why its files could not be listed.

    @property
    def files(self) -> dict[str, FilePayload]:
        return self.own | self.layouts

    @property
    def written_ns(self) -> int:
        return max(file.stamp[1] for file in self.own.values())

    def kinds(self) -> Counter[str]:
        return Counter(map(kind_of, self.files))

    def ranks(self) -> set[str]:
        return {top for path in self.files if _RANK_FOLDER.fullmatch(top := path.split("/")[0])}

    def stamp(self) -> object:
        """It differs after any change."""
        return self.source, self.fault, *((path, file.stamp) for path, file in self.files.items())


def is_weights(path: str) -> bool:
    return bool(_WEIGHTS.search(path))


def kind_of(path: str) -> str:
    """The name of a weights file may hold a score, a hash or a remark, so it does not count."""
    if extension := _WEIGHTS.search(path):
        return posixpath.join(re.sub(r"\d+", "0", posixpath.dirname(path)), "*" + extension[0])
    return re.sub(r"\d+", "0", path)


def _value(number: str) -> int:
    return int(Decimal(number[:-1]) * 1000) if number.endswith("k") else int(number)


def _number(path: Path) -> tuple[str, Order] | None:
    """The form of its version's name, and the numbers for that."""
    if _UNFINISHED.search(path.name) or not (path.is_dir() or is_weights(path.name)):
        return None
    for form, pattern in _NUMBERINGS:
        if found := re.search(pattern, _WEIGHTS.sub("", path.name).lower()):
            return form, tuple(map(_value, found.groups()))
    return None


def _holds_weights(path: Path) -> bool:
    """A folder that cannot be read may."""
    unreadable: list[OSError] = []
    walk = os.walk(path, onerror=unreadable.append, followlinks=True)
    names = (leaf for _, _, leaves in walk for leaf in leaves)
    return not path.is_dir() or any(map(is_weights, names)) or bool(unreadable)


def _files_of(root: Path, paths: list[Path]) -> dict[str, FilePayload]:
    """A lone folder is the version. Anything else keeps its path."""
    if len(paths) == 1 and paths[0].is_dir():
        return folders.scan(paths[0])
    return {
        (path / inner if path.is_dir() else path).relative_to(root).as_posix(): payload
        for path in paths
        for inner, payload in folders.scan(path).items()
    }


def _refuse_two_launches(paths: list[Path]) -> None:
    """Their files would else be joined in one version, or go in the wrong order."""
    series = {
        path.with_name(found[1] + "-"): path
        for path in paths
        if (found := _MINDSPORE_NAME.fullmatch(path.name))
    }
    plain = {path: path for path in paths}
    pairs = [(series.get(p.with_name(re.sub(r"_\d+-$", "-", p.name))), series[p]) for p in series]
    pairs += [(plain.get(p.with_name(_LIGHTNING_REPEAT.sub("", p.name))), p) for p in paths]
    for first, second in pairs:
        if first and first != second:
            raise Error(
                f"{first.name} and {second.name} come from different launches; "
                "choose one with --include or --exclude"
            )


def _group(
    root: Path, numbered: dict[Path, tuple[str, Order]]
) -> tuple[str, dict[Order, list[Path]]]:
    groups: dict[Order, list[Path]] = defaultdict(list)
    forms: dict[str, Path] = {}
    for path, (form, order) in numbered.items():
        forms.setdefault(form, path)
        groups[order].append(path)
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
    _refuse_two_launches(list(numbered))
    form = next(iter(forms), "")
    steps_restart = any(a[-1] >= b[-1] for a, b in itertools.pairwise(sorted(groups)))
    return _BY_EPOCH_AND_STEP if form == _BY_STEP_WITH_EPOCH and steps_restart else form, groups


def find(root: Path, is_chosen: Callable[[str], bool]) -> tuple[list[PastSave], list[str]]:
    """Also returns the folders that have a step in their names, and no weights. A checkpoint that
    the trainer deletes meanwhile is left out."""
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
    numbered = {path: number for path in entries if (number := _number(path))}
    held = {path: number for path, number in numbered.items() if _holds_weights(path)}
    form, groups = _group(root, held)
    layouts = [child for child in children if _LAYOUT_FILE.search(child.name)]
    saves = []
    for order, paths in sorted(groups.items()):
        name, source = form.format(*order), paths[0].relative_to(root).as_posix()
        try:
            own = _files_of(root, paths)
            shared = _layout_files(root, layouts) if paths[0].parent != root else {}
        except (OSError, Error) as error:
            if any(map(os.path.lexists, paths)):
                saves.append(PastSave(name, order, source, {}, {}, str(error)))
        else:
            saves.append(PastSave(name, order, source, own, shared))
    return saves, [path.relative_to(root).as_posix() for path in numbered if path not in held]


def _layout_files(root: Path, layouts: list[Path]) -> dict[str, FilePayload]:
    found = [file for path in layouts for file in [path, *path.rglob("*")] if file.is_file()]
    return {file.relative_to(root).as_posix(): FilePayload(file) for file in found}


def not_announced(root: Path, save: PastSave) -> str | None:
    """What shows that the trainer is still writing the folder's newest save, if anything does."""
    for tracker in (root / name for name in _TRACKERS):
        # `latest` may also be a link to a checkpoint, or a copy of one.
        if tracker.is_file() and tracker.stat().st_size <= _LONGEST_TRACKER:
            said = re.findall(rb"\d+", tracker.read_bytes())
            if said and int(said[-1]) < save.order[-1]:
                return f"{tracker.name} does not name it yet"
    if save.ranks():
        ranks = {path.name for path in root.iterdir() if _RANK_FOLDER.fullmatch(path.name)}
        if missing := ranks - save.ranks():
            return f"it has no file in {min(missing)} yet"
    return None


def _is_cut_short(path: Path) -> bool:
    """torch.save writes a zip file, whose directory comes last."""
    try:
        with path.open("rb") as file:
            return _ZIP_START.startswith(file.read(4)) and not zipfile.is_zipfile(file)
    except zipfile.BadZipFile:
        return False  # Python takes some sound zip64 files for archives on several disks.
    except OSError:
        return False  # The upload will name the cause.


def lacks(save: PastSave, before: PastSave | None, after: PastSave | None) -> str | None:
    """What shows that a save is only half there. If the next one lacks the same files, the trainer
    has changed what it saves."""
    for path, file in save.files.items():
        if is_weights(path) and not path.endswith(".distcp") and _is_cut_short(file.path):
            return f"{path} is cut short"
    if not before:
        return None
    usual = before.kinds()
    if after:
        # Other files, such as the results of an evaluation, may be in only some checkpoints.
        shared = (usual & after.kinds()).elements()
        usual = Counter(k for k in shared if is_weights(k) or k.endswith(".metadata"))
    if not (missing := usual - save.kinds()):
        return None
    example = min(p for p in before.files.keys() - save.files if kind_of(p) in missing)
    if kind_of(example) in save.kinds():
        return f"it has fewer files like {example} than {before.source}"
    return f"it has nothing like {example} yet, which {before.source} has"
