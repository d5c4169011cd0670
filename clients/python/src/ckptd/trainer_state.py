"""The scores in what Transformers' Trainer reports of an evaluation."""

import json
import re
from typing import Any

FILE = "trainer_state.json"
# What an evaluation reports about itself, and not about the model.
NOT_A_SCORE = re.compile(
    r"epoch|step|.*(_runtime|_per_second|_(preparation|compilation)_time|num_input_tokens_seen)"
)
# An evaluation's names begin with eval_, or with a prefix of the caller's that its runtime has too.
_SHOWS_EVALUATION = re.compile(r"eval_.*|(?!train_).*_runtime")


def own_results(text: bytes) -> dict[str, Any]:
    """From a checkpoint's FILE, the results of the evaluations at that checkpoint's step. It is
    empty for a file of another program."""
    try:
        state = json.loads(text)
        return {
            name: value
            for entry in state["log_history"]
            if entry["step"] == state["global_step"]
            and any(map(_SHOWS_EVALUATION.fullmatch, entry))
            for name, value in entry.items()
            if not NOT_A_SCORE.fullmatch(name)
        }
    except (KeyError, TypeError, ValueError):
        return {}
