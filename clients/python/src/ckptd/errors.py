"""What the client raises."""

from typing import Any


class Error(Exception):
    """The base of them all. `code` is stable and `detail` is for people."""

    code = "error"

    @property
    def detail(self) -> str:
        return str(self)


class ServerError(Error):
    """The server refused. `problem` is its whole reply, with extras such as `missing_ranks`."""

    def __init__(self, status: int, problem: dict[str, Any]) -> None:
        super().__init__(status, problem)
        self.status = status
        self.problem = problem
        self.code = str(problem.get("code", "http_error"))

    @property
    def detail(self) -> str:
        return str(self.problem.get("detail", ""))

    def __str__(self) -> str:
        return f"{self.detail} ({self.status} {self.code})"


class Unreachable(Error):
    """No whole reply came, even after retrying."""

    code = "unreachable"


class VerificationError(Error):
    """The bytes that arrived are not those that the server holds."""

    code = "verification_failed"


class NotCommitted(Error):
    """The version is still open, so some of its files may be missing."""

    code = "not_committed"


class FileInTheWay(Error):
    """A pull would overwrite a file that is not its own, or leave it to be loaded instead."""

    code = "file_in_the_way"


class SaveError(Error):
    """Saves that a training hook took were not committed."""

    code = "save_failed"


class DoesNotFit(Error):
    """A version's tensors are not those of the model that is to load them."""

    code = "does_not_fit"


class EngineError(Error):
    """An inference engine did not answer, or refused."""

    code = "engine_failed"
