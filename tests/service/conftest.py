"""Names for the tests that share a server."""

import uuid

import pytest

_DIGITS_TO_LETTERS = str.maketrans("0123456789", "ghijklmnop")


@pytest.fixture
def run():
    """A run of the test's own. Its name has no number that a test might look for in a message."""
    return uuid.uuid4().hex.translate(_DIGITS_TO_LETTERS)


@pytest.fixture
def version(run):
    return f"{run}/v"
