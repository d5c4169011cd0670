"""The commands of ckptctl. Each returns what `--json` prints and a function that prints for
people. What only one command needs is imported there, since the others start faster for it."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ckptd import folders, names, stats_output
from ckptd.client import Client, Json
from ckptd.errors import ServerError
from ckptd.output import brief, moment, plain, progress_bar, size, table, warn

Result = tuple[Any, Callable[[], None]]

VIEW_OPTIONS = (
    *("model", "layout", "rank", "engine", "tp", "pp", "config", "from_", "name_map", "dtype"),
    *("include", "exclude", "replicas", "format", "crc", "pack", "switches"),
)
REPORT_OPTIONS = ("model", "include", "exclude", "replicas")
COMMIT_OPTIONS = (
    *("layout", "ranks", "allow_missing", "allow"),
    *("files", "attempt", "replace", "ignore_crc"),
)


def _given(args: Namespace, options: tuple[str, ...]) -> Json:
    return {key: value for key in options if (value := getattr(args, key, None)) is not None}


def _says(text: str) -> Callable[[], None]:
    return lambda: print(plain(text))


def push(client: Client, args: Namespace) -> Result:
    try:
        metadata = json.loads(args.metadata) if args.metadata else None
    except ValueError as error:
        raise ValueError(f"--metadata is no JSON: {error}") from None
    with progress_bar() as progress:
        options = _given(args, COMMIT_OPTIONS)
        options["base"] = None if args.no_base else args.base
        manifest = client.push(
            args.path, args.reference, metadata=metadata, progress=progress, **options
        )
    warn(manifest)
    models = [model["name"] for model in manifest["models"]]
    held = f"the models {brief(models)}" if models[1:] else f"{manifest['tensor_count']} tensors"
    summary = f"{held}, {size(manifest['bytes'])}"
    return manifest, _says(f"committed {names.named(manifest)} as {manifest['id']}: {summary}")


def import_(client: Client, args: Namespace) -> Result:
    from ckptd import import_command

    outcomes = import_command.run(client, args, _given(args, COMMIT_OPTIONS))
    args.failed = any(outcome["state"] in ("failed", "incomplete") for outcome in outcomes)
    return outcomes, lambda: None


def pull(client: Client, args: Namespace) -> Result:
    view = _given(args, VIEW_OPTIONS)
    with progress_bar() as progress:
        if view:
            paths = [client.pull_view(args.reference, args.folder, progress=progress, **view)]
        else:
            manifest = client.pull(
                args.reference, args.folder, allow_open=args.allow_open, progress=progress
            )
            paths = [
                args.folder / file["path"]
                for file in manifest["files"]
                if not folders.is_own(file["path"])
            ]
    files = [{"path": str(path), "bytes": path.stat().st_size} for path in paths]
    return {"files": files}, lambda: table([(path, size(path.stat().st_size)) for path in paths])


def ls(client: Client, args: Namespace) -> Result:
    rows: list[tuple[object, ...]]
    if not args.run:
        items = client.runs()
        rows = [("RUN", "VERSIONS", "SIZE", "LAST COMMIT (UTC)")] + [
            (run["name"], run["version_count"], size(run["bytes"]), moment(run["committed_at"]))
            for run in items
        ]
    else:
        items = client.versions(args.run)
        rows = [("VERSION", "STATE", "SIZE", "COMMITTED (UTC)", "TAGS")] + [
            (v["name"], v["state"], size(v["bytes"]), moment(v["committed_at"]), brief(v["tags"]))
            for v in items
        ]
    return items, lambda: table(rows)


def _describe_models(models: list[Json]) -> None:
    rows = [
        (m["name"], m["tensor_count"], "yes" if m["main"] else None, brief(m["files"], 2))
        for m in models
    ]
    table([("MODEL", "TENSORS", "MAIN", "WEIGHTS"), *rows])
    print()


def show(client: Client, args: Namespace) -> Result:
    manifest = client.manifest(args.reference)
    lists_tensors = args.tensors or args.model
    if lists_tensors:
        manifest["tensors"] = client.tensors(names.pinned(manifest), model=args.model)

    def describe() -> None:
        facts = [("version", names.named(manifest)), ("size", size(manifest["bytes"]))]
        facts += [(key, manifest[key]) for key in ("id", "state", "committed_at", "tensor_count")]
        facts += [
            (key, brief(manifest[key])) for key in ("scores", "metadata", "values") if manifest[key]
        ]
        table(facts)
        print()
        if len(manifest["models"]) > 1:
            _describe_models(manifest["models"])
        if lists_tensors:
            rows = [
                (t["name"], t["dtype"], t["shape"], size(t["bytes"])) for t in manifest["tensors"]
            ]
            table([("TENSOR", "DTYPE", "SHAPE", "SIZE"), *rows])
        else:
            rows = [
                (f["path"], f["format"], f["rank"], size(f["bytes"])) for f in manifest["files"]
            ]
            table([("FILE", "FORMAT", "RANK", "SIZE"), *rows])
        warn(manifest)

    return manifest, describe


def plan(client: Client, args: Namespace) -> Result:
    found = client.plan(args.reference, **_given(args, VIEW_OPTIONS))
    rows = [("size", size(found["bytes"])), ("tensors", found["tensor_count"])]
    if found["refusal"]:
        rows.insert(0, ("refused", found["refusal"]))
    rows += [
        (key.replace("_", " "), brief(value))
        for key, value in found.items()
        if value
        and isinstance(value, list | dict)
        and key not in ("tensors", "replica_groups", "counts")
    ]
    return found, lambda: table(rows)


def stats(client: Client, args: Namespace) -> Result:
    if args.run or "/" not in args.reference.strip("/"):
        if _given(args, REPORT_OPTIONS):
            raise ValueError("a run's history takes no options; name a version, as in RUN/latest")
        versions = client.history(args.reference)
        return versions, lambda: stats_output.describe_history(versions)
    pinned = client.pin(args.reference)
    found = client.summary(pinned, model=args.model)
    found |= client.stats(pinned, **_given(args, REPORT_OPTIONS))
    return found, lambda: stats_output.describe_stats(found)


def diff(client: Client, args: Namespace) -> Result:
    found = client.diff(args.reference, args.against, **_given(args, (*REPORT_OPTIONS, "stats")))
    rows = [(kind, name) for kind in ("added", "removed", "changed") for name in found[kind]]
    args.differs = bool(rows)
    measured = {change["name"] for change in found.get("changes", [])}

    def describe() -> None:
        if measured:
            stats_output.describe_changes(found["changes"])
        others = [(kind, name) for kind, name in rows if name not in measured]
        table([*others, ("unchanged", f"{found['unchanged']} tensors")])

    return found, describe


def tag(client: Client, args: Namespace) -> Result:
    if args.delete and args.if_at is not None:
        raise ValueError("--if-at guards setting a tag, and cannot go with --delete")
    if args.delete:
        client.untag(args.reference, args.tag)
        return {}, _says(f"removed the tag {args.tag} from {args.reference}")
    found = client.tag(args.reference, args.tag, if_at=args.if_at)
    return found, _says(f"{found['run']}/{args.tag} is now {found['version']}")


def score(client: Client, args: Namespace) -> Result:
    given = {}
    for pair in args.scores:
        name, _, number = pair.rpartition("=")
        try:
            given[name] = float(number)
        except ValueError:
            raise ValueError(f"a score is NAME=NUMBER, as in eval_loss=1.7, not {pair!r}") from None
    scores = client.set_scores(args.reference, given)
    return scores, lambda: table(list(scores.items()))


def retention(client: Client, args: Namespace) -> Result:
    policy = _given(args, ("keep_last", "keep_every_minutes"))
    if best := _given(args, ("keep_best", "mode", "count")):
        if not (args.keep_best and args.mode):
            raise ValueError("--keep-best SCORE and --mode min or max go together")
        policy["keep_best"] = {"score": best.pop("keep_best"), **best}
    if args.delete:
        if policy or args.dry_run:
            raise ValueError("--delete removes the policy, and takes no other option")
        client.delete_retention(args.reference)
        return {}, _says(f"{args.reference} now keeps every version")
    if policy:
        found = client.set_retention(args.reference, dry_run=args.dry_run, **policy)
    else:
        found = client.retention(args.reference)
    rows = [
        (key, brief(value) if isinstance(value, dict | list) else value)
        for key, value in found.items()
        if value and key != "freed_bytes"
    ]
    if found.get("would_delete"):
        rows.append(("would_free", size(found["freed_bytes"])))
    return found, lambda: table(rows)


def rm(client: Client, args: Namespace) -> Result:
    if args.run:
        found = client.delete_run(args.reference, dry_run=args.dry_run)
    else:
        found = client.delete(args.reference, dry_run=args.dry_run)
    if args.dry_run:
        return found, _says(f"deleting {args.reference} would free {size(found['freed_bytes'])}")
    return found, _says(f"deleted {args.reference}")


def _status_if_allowed(client: Client) -> Json | None:
    try:
        return client.status()
    except ServerError as error:
        if error.status != 403:
            raise
        return None


def du(client: Client, args: Namespace) -> Result:
    items = client.versions(args.run) if args.run else client.runs()
    items.sort(key=lambda item: -item["exclusive_bytes"])
    status = None if args.run else _status_if_allowed(client)

    def describe() -> None:
        rows = [(it["name"], size(it["bytes"]), size(it["exclusive_bytes"])) for it in items]
        table([("VERSION" if args.run else "RUN", "SIZE", "DELETING FREES"), *rows])
        if status:
            stored, logical = size(status["stored_bytes"]), size(status["logical_bytes"])
            print(f"\n{logical} of files take {stored} in the store")
            for means, saved in status["saved_bytes"].items():
                print(f"{size(saved)} saved by {means}")

    return {"items": items, "status": status}, describe


def follow(client: Client, args: Namespace) -> Result:
    def report(event: Json) -> None:
        if args.json:
            print(json.dumps(event), flush=True)
        elif "detail" in event:
            print(f"ckptctl: {plain(event['detail'])}", file=sys.stderr)
        else:
            print(plain(f"serving {names.named(event)} after {event['seconds']:.1f} s"), flush=True)

    from ckptd.vllm.follower import Engine, Follower

    follower = Follower(client, args.reference, Engine(args.vllm, args.timeout), args.in_flight)
    if not args.once:
        follower.run(report)
    served = follower.catch_up()
    return served, _says(f"serving {names.named(served)}")


def flush(client: Client, args: Namespace) -> Result:
    from ckptd.saver import Saver

    saver = Saver(client, args.run, spool_dir=args.spool_dir and Path(args.spool_dir))
    count = saver.adopt_leftovers(None)
    saver.close(args.timeout)
    return {"saves": count}, _says(f"settled {count} waiting saves")
