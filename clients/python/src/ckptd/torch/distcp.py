"""Where a distributed checkpoint keeps its values that are no tensors, by its .metadata."""

import io
import pickle
from typing import Any

from ckptd.errors import Error


class _Inert:
    """Stands for every class and function that the pickle names, so nothing of theirs runs."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # A class of its own, since a pickle can also set the attributes of a class.
        return type(name, (_Inert,), {})


def read_contents(path: str, data: bytes) -> dict[str, Any]:
    """`objects` gives each value's file, offset and size, and `paths` each name's keys."""
    folder = path.removesuffix(".metadata")
    try:
        metadata = _Reader(io.BytesIO(data)).load().state
        items, objects = metadata["state_dict_metadata"], {}
        for index, info in metadata["storage_data"].items():
            name, span = index.state["fqn"], info.state
            if type(items.get(name)).__name__ == "BytesStorageMetadata":
                objects[name] = (folder + span["relative_path"], span["offset"], span["length"])
        paths = metadata.get("planner_data")
    except (pickle.UnpicklingError, AttributeError, KeyError, TypeError) as error:
        raise Error(f"{path} is not as PyTorch writes it: {error}") from error
    return {"objects": objects, "paths": paths if isinstance(paths, dict) else None}
