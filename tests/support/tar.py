"""Folders as dicts from path to bytes, to and from tar."""

import io
import tarfile


def dumps(files, form=tarfile.GNU_FORMAT):
    stream = io.BytesIO()
    with tarfile.open(mode="w", fileobj=stream, format=form) as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def loads(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        members = [member for member in archive if not member.isdir()]
        return {member.name: archive.extractfile(member).read() for member in members}
