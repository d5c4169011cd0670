"""The memory that the client maps for itself."""

import weakref

from ckptd import arrays


def watch(monkeypatch):
    """A list that gets a weak reference to each mapping from now on."""
    made, new_pages = [], arrays.new_pages

    def watched(size):
        made.append(weakref.ref(pages := new_pages(size)))
        return pages

    monkeypatch.setattr(arrays, "new_pages", watched)
    return made
