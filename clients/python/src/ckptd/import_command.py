"""`ckptctl import`: a folder of past checkpoints, or a model on the Hugging Face Hub."""

import hashlib
import json
import sys
from argparse import Namespace
from dataclasses import asdict
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from ckptd import hub_source
from ckptd.client import Client
from ckptd.errors import Error
from ckptd.importing import Import, Outcome
from ckptd.output import plain, progress_bar, warn
from ckptd.upload import Progress


def _is_chosen(args: Namespace, name: str) -> bool:
    included = any(fnmatchcase(name, glob) for glob in args.include or ["*"])
    return included and not any(fnmatchcase(name, glob) for glob in args.exclude or [])


def _from_hub(
    client: Client, args: Namespace, options: dict[str, Any], progress: Progress
) -> Outcome:
    if args.watch:
        raise ValueError("--watch needs a folder")
    commit, files = hub_source.open_model(args.source, args.retries)
    files = {path: file for path, file in files.items() if _is_chosen(args, path)}
    reference = f"{args.run}/hf-{commit[:12]}"
    stored = client.find(reference)
    if stored and stored["id"] and {file["path"] for file in stored["files"]} == set(files):
        return Outcome(args.source, "skipped", f"it is {reference}")
    if not files:
        raise Error(f"{args.source} has no such files")
    metadata = {"source": f"{args.source.partition('@')[0]}@{commit}"}
    # Looking for tensors that a base has would download them twice.
    options = {**options, "metadata": metadata, "base": None, "progress": progress}
    warn(client.push_files(files, reference, attempt=_attempt(files), **options))
    return Outcome(args.source, "imported", reference)


def _attempt(files: dict[str, hub_source.HubFile]) -> str:
    """The same for the same files, so that a second import continues the first."""
    return "import-" + hashlib.sha256(repr(sorted(files)).encode()).hexdigest()[:24]


def _show(outcome: Outcome, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(outcome)), flush=True)
    else:
        file = sys.stderr if outcome.state == "failed" else sys.stdout
        print(plain(f"{outcome.source}: {outcome.state}: {outcome.detail}"), file=file, flush=True)


def run(client: Client, args: Namespace, options: dict[str, Any]) -> list[dict[str, str]]:
    """It tells people of each outcome as it comes. With --watch, it never returns."""
    if args.settle <= 0:
        raise ValueError("--settle must be above 0")
    outcomes = []
    with progress_bar() as progress:
        if args.source.startswith(hub_source.PREFIX):
            events = iter([_from_hub(client, args, options, progress)])
        else:
            chosen = partial(_is_chosen, args)
            options = {**options, "progress": progress}
            job = Import(client, Path(args.source), args.run, chosen, args.force, **options)
            events = job.watch(args.settle) if args.watch else job.once()
        for outcome in events:
            outcomes.append(asdict(outcome))
            if args.watch or not args.json:
                _show(outcome, args.json)
    return outcomes
