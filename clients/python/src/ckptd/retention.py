"""What a training hook tells the server so that it keeps the right versions: policy and scores."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ckptd.client import Client, Json
from ckptd.errors import ServerError

log = logging.getLogger("ckptd")


@dataclass(frozen=True)
class Retention:
    """A setting that is None leaves the run's own as it is."""

    keep_last: int | None = None
    keep_every_minutes: int | None = None
    keep_best: Json | None = None

    def __post_init__(self) -> None:
        best = self.keep_best
        if best is not None and not (
            isinstance(best, Mapping)
            and isinstance(best.get("score"), str)
            and best.get("mode") in ("min", "max")
            and isinstance(best.get("count", 1), int)
        ):
            raise ValueError(
                f"keep_best is {best!r}; write it as "
                '{"score": "eval_loss", "mode": "min", "count": 2}, where mode is "min" or "max"'
            )

    def best_of(self, scores: Sequence[Mapping[str, float]]) -> list[int]:
        """The places of those that `keep_best` would keep."""
        if not self.keep_best:
            return []
        name, sign = self.keep_best["score"], 1 if self.keep_best["mode"] == "min" else -1
        ranked = sorted((sign * one[name], at) for at, one in enumerate(scores) if name in one)
        return [at for _, at in ranked[: self.keep_best.get("count", 1)]]

    def apply(self, client: Client, run: str) -> None:
        """A refusal is only logged, since a token that may save need not be allowed this."""
        settings = vars(self)
        if not (given := {name: value for name, value in settings.items() if value}):
            return
        if self.keep_best:
            given["keep_best"] = {"count": 1, **self.keep_best}
        try:
            policy = stored_policy(client, run)
            stored = {name: policy[name] for name in settings if policy.get(name)}
            if stored | given != stored:
                client.set_retention(run, **stored | given)
        except ServerError as error:
            if error.status >= 500 or error.status == 429:
                raise
            log.warning("retention of %s is not set, so it stays as it was: %s", run, error)


def stored_policy(client: Client, run: str) -> Json:
    """It is empty if the run has none."""
    try:
        return client.retention(run)
    except ServerError as error:
        if error.code != "not_found":
            raise
        return {}


def send_scores(client: Client, reference: str, scores: Mapping[str, float]) -> None:
    """Scores that the server can never take are only logged, since the weights are safe."""
    try:
        client.set_scores(reference, scores)
    except ServerError as error:
        if error.status >= 500 or error.status in (401, 403, 429):
            raise
        log.error("%s lacks its scores: %s", reference, error)


def finite_scores(subject: str, results: Mapping[str, Any]) -> dict[str, float]:
    """The results that can be scores. Those that are not single numbers are left out."""
    scores = {}
    for name, result in results.items():
        try:
            value = float(result)
        except (TypeError, ValueError, RuntimeError):
            continue
        if math.isfinite(value):
            scores[str(name)] = value
        else:
            log.warning("%s has no score %s, because it is %s", subject, name, value)
    return scores
