"""What `--model-loader-extra-config` holds for this load format."""

from dataclasses import dataclass, field, fields
from typing import Any

_VIEW_KEYS = (
    "model",
    "from",
    "include",
    "exclude",
    "replicas",
    "name_map",
    "switches",
    "config",
    "dtype",
)
_MOST_CONNECTIONS = 16  # That the client keeps open.


@dataclass
class Options:
    view: dict[str, Any] = field(default_factory=dict)
    connections: int = 4
    allow_missing: list[str] = field(default_factory=list)  # Globs of vLLM's parameters.
    allow_unused: list[str] = field(default_factory=list)  # Globs of the version's tensors.
    # Set at the start, as RUN/ID: the version that vLLM calls its model, and that of the weights.
    served: str | None = None
    weights: str | None = None

    @classmethod
    def parse(cls, extra: dict[str, Any]) -> "Options":
        own = [entry.name for entry in fields(cls) if entry.name != "view"]
        if unknown := sorted(set(extra) - {*own, *_VIEW_KEYS}):
            known = ", ".join([*_VIEW_KEYS, "connections", "allow_missing", "allow_unused"])
            raise ValueError(f"the load format ckptd has no option {unknown[0]!r}; it has {known}")
        view = {key: extra[key] for key in _VIEW_KEYS if key in extra}
        options = cls(view, **{key: extra[key] for key in own if key in extra})
        if type(options.connections) is not int or not 0 < options.connections <= _MOST_CONNECTIONS:
            raise ValueError(f"connections must be a number from 1 to {_MOST_CONNECTIONS}")
        for key in ("allow_missing", "allow_unused"):
            globs = getattr(options, key)
            if not isinstance(globs, list) or not all(isinstance(glob, str) for glob in globs):
                raise ValueError(f'{key} must be a list of patterns, such as ["*.bias"]')
        return options
