"""ckptctl: the command line of the client."""

import argparse
import json
import os
import sys
from pathlib import Path

from ckptd import __version__, commands
from ckptd.client import Client
from ckptd.errors import Error, ServerError, Unreachable
from ckptd.output import log_plainly, plain

FAILED, MISUSED, UNREACHABLE, DIFFERENT, INTERRUPTED = 1, 2, 3, 4, 130
_EPILOG = """CKPTD_URL names the server and CKPTD_TOKEN holds the token. CKPTD_KEY is the key of
encrypted files, in hex. Exit codes: 0 done, 1 refused or failed, 2 bad usage, 3 no reply from the
server, 4 diff --exit-code found differences."""


def _add_shared(parser: argparse.ArgumentParser) -> None:
    """These work before the command and after it."""
    group = parser.add_argument_group("common options", argument_default=argparse.SUPPRESS)
    group.add_argument("--url", help="the server")
    group.add_argument("--json", action="store_true", help="print JSON, errors included")
    group.add_argument(
        "--no-verify", action="store_true", help="skip the checksums of files and views"
    )
    group.add_argument("--jobs", type=int, help="files moved side by side (4)")
    group.add_argument("--retries", type=int, help="tries in a row without progress (5)")


def _add_model(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--model", metavar="NAME", help="one of the models that `show` lists")


def _add_report(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    add = parser.add_argument
    add("--include", action="append", metavar="GLOB", help="only these tensors")
    add("--exclude", action="append", metavar="GLOB", help="not these tensors")
    add("--replicas", action="append", metavar="first", help="where copies differ, take the first")


def _add_view(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("view options")
    _add_model(group)
    add = group.add_argument
    add("--format", choices=["safetensors", "ckpt"])
    add("--layout", help="a stored layout, or 'source'")
    add("--engine", help="vllm or transformers")
    add("--rank", type=int)
    add("--tp", type=int, help="the engine's tensor-parallel size")
    add("--pp", type=int, help="the engine's pipeline size")
    add("--config", metavar="RUN/VERSION", help="borrow that version's config and tokenizer")
    add("--from", dest="from_", metavar="LAYOUT", help="read the files under this source layout")
    add("--name-map", help="a stored name map, or one such as builtin:megatron-to-hf")
    add("--switches", metavar="NAME:VALUE,...", help="state the name map's switches")
    add("--dtype", help="cast floating-point tensors")
    add("--include", action="append", metavar="GLOB")
    add("--exclude", action="append", metavar="GLOB")
    add("--replicas", action="append", metavar="first[:GLOB]", help="settle copies that differ")
    add("--crc", action="store_const", const=True, help="write MindSpore's checksum")


def _add_proof(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--layout", help="the stored layout that the files were saved under")
    add("--ranks", type=int, help="the job's size")
    add("--allow-missing", action="append", choices=["ranks", "tensors"])
    add("--allow", action="append", choices=["equal_slices", "late_ranks"])
    add("--files", metavar="GLOB", help="which files hold the weights")
    add("--ignore-crc", action="store_const", const=True)


def _add_commit(parser: argparse.ArgumentParser) -> None:
    _add_proof(parser)
    add = parser.add_argument
    add("--attempt", help="the launch's id")
    add("--replace", action="store_const", const=True, help="swap out a committed version")
    add("--metadata", metavar="JSON", help="an object to keep with the version")


def _add_import(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="DIR|hf://ORG/NAME")
    add("run", metavar="RUN")
    add("--watch", action="store_true", help="go on, and upload each new one once it is complete")
    add("--settle", type=float, default=30, metavar="SECONDS", help="unchanged for this long (30)")
    add("--force", action="store_true", help="also upload what may take latest to an older step")
    add("--include", action="append", metavar="GLOB", help="only these checkpoints, or hub files")
    add("--exclude", action="append", metavar="GLOB")
    _add_proof(parser)
    parser.set_defaults(command="import_")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ckptctl", description=__doc__, epilog=_EPILOG)
    parser.add_argument("--version", action="version", version=f"ckptctl {__version__}")
    _add_shared(parser)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, reference: str = "") -> argparse.ArgumentParser:
        sub = subparsers.add_parser(name, help=text, description=text)
        _add_shared(sub)
        if reference:
            sub.add_argument("reference", metavar=reference)
        return sub

    sub = command("push", "upload a file or folder and commit it")
    sub.add_argument("path", type=Path, metavar="PATH")
    sub.add_argument("reference", metavar="RUN/VERSION")
    base = sub.add_mutually_exclusive_group()
    base.add_argument(
        "--base",
        default="latest",
        metavar="RUN/VERSION",
        help="leave out the tensors that this version has (the run's latest)",
    )
    base.add_argument("--no-base", action="store_true", help="send every byte")
    _add_commit(sub)
    _add_import(command("import", "upload a folder of checkpoints in step order, or a hub model"))
    sub = command("pull", "download the uploaded files or, with options, a view", "RUN/VERSION")
    sub.add_argument("folder", type=Path, metavar="DIR")
    sub.add_argument("--allow-open", action="store_true", help="take a version that is still open")
    sub.add_argument("--pack", choices=["ranks", "unified", "hf"], help="a whole folder, as a tar")
    _add_view(sub)
    command("ls", "list runs, or a run's versions").add_argument("run", nargs="?", metavar="RUN")
    sub = command("show", "describe a version", "RUN/VERSION")
    sub.add_argument("--tensors", action="store_true", help="list tensors instead of files")
    _add_model(sub)
    _add_view(command("plan", "say what a view would hold", "RUN/VERSION"))
    sub = command("stats", "list a run's scores and norms, or a version's", "RUN[/VERSION]")
    sub.add_argument("--run", action="store_true", help="the name is a run's: stats --run team/RUN")
    _add_report(sub)
    sub = command("diff", "name the tensors that differ from another version's", "RUN/VERSION")
    sub.add_argument("against", metavar="RUN/OLDER")
    _add_report(sub)
    sub.add_argument(
        "--stats", action="store_const", const=True, help="measure each change, which reads both"
    )
    sub.add_argument("--exit-code", action="store_true", help="exit with 4 if any differ")
    sub = command("tag", "name and protect a version", "RUN/VERSION")
    sub.add_argument("tag", metavar="TAG")
    sub.add_argument("-d", "--delete", action="store_true", help="remove it: tag -d RUN TAG")
    sub.add_argument("--if-at", metavar="ID", help="only if the tag is at that id now, or at none")
    sub = command("score", "attach scores to a version", "RUN/VERSION")
    sub.add_argument("scores", metavar="NAME=NUMBER", nargs="+")
    sub = command("retention", "show a run's retention policy, or replace it", "RUN")
    sub.add_argument("--keep-last", type=int, metavar="N", help="keep the last N commits")
    sub.add_argument("--keep-every-minutes", type=int, metavar="M", help="and one every M minutes")
    sub.add_argument("--keep-best", metavar="SCORE", help="and the best by this score")
    sub.add_argument("--mode", choices=("min", "max"), help="whether the best is low or high")
    sub.add_argument("--count", type=int, metavar="N", help="how many of the best (default 1)")
    sub.add_argument("-n", "--dry-run", action="store_true", help="only say what it would delete")
    sub.add_argument("-d", "--delete", action="store_true", help="remove it, and keep everything")
    sub = command("rm", "delete a version", "RUN/VERSION")
    sub.add_argument("--run", action="store_true", help="delete a whole run: rm --run RUN")
    sub.add_argument("-n", "--dry-run", action="store_true", help="only say what it would free")
    command("du", "show what deleting would free").add_argument("run", nargs="?", metavar="RUN")
    sub = command("follow", "keep a running vLLM server on a tag or on latest", "RUN/TAG")
    sub.add_argument("--vllm", required=True, metavar="URL", help="the engine")
    sub.add_argument("--once", action="store_true", help="update it once, and exit")
    sub.add_argument(
        "--in-flight",
        choices=["wait", "keep", "abort"],
        default="wait",
        help="let running requests finish first (wait), go on under the new weights, or fail",
    )
    sub.add_argument(
        "--timeout", type=float, default=3600, metavar="SECONDS", help="for each step of an update"
    )
    sub = command("flush", "upload the saves that an ended training job left on this machine")
    sub.add_argument("run", metavar="RUN")
    sub.add_argument("--spool-dir", metavar="DIR")
    sub.add_argument("--timeout", type=float, default=600, metavar="SECONDS")
    return parser


def _report(error: Exception, as_json: bool) -> int:
    if as_json:
        own = {"code": getattr(error, "code", "error"), "detail": str(error)}
        print(json.dumps(error.problem if isinstance(error, ServerError) else own))
    print(f"ckptctl: {plain(error)}", file=sys.stderr)
    if isinstance(error, ValueError):
        return MISUSED
    return UNREACHABLE if isinstance(error, Unreachable) else FAILED


def _key() -> bytes:
    try:
        return bytes.fromhex(os.environ.get("CKPTD_KEY", ""))
    except ValueError:
        raise ValueError("CKPTD_KEY must hold the key in hex") from None


def main(argv: list[str] | None = None) -> int:
    defaults = argparse.Namespace(url=None, json=False, no_verify=False, jobs=4, retries=5)
    args = build_parser().parse_args(argv, defaults)
    log_plainly()
    try:
        with Client(
            args.url, key=_key(), verify=not args.no_verify, jobs=args.jobs, retries=args.retries
        ) as client:
            result, describe = getattr(commands, args.command)(client, args)
        if args.json:
            print(json.dumps(result, indent=2))
        else:
            describe()
        sys.stdout.flush()
    except BrokenPipeError:
        # A reader such as `head` has seen enough; the interpreter must not flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except (Error, OSError, ValueError) as error:
        return _report(error, args.json)
    except KeyboardInterrupt:
        return INTERRUPTED
    if getattr(args, "failed", False):
        return FAILED
    return DIFFERENT if getattr(args, "exit_code", False) and args.differs else 0
