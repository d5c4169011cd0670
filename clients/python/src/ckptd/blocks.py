"""A body in the server's form for checksums=crc32, received straight into the caller's buffers.

A connection that breaks is continued from the block that it broke in. Without checks the body has
no sums, and is cut into the same blocks all the same.
"""

import contextlib
import http.client
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from zlib_ng import zlib_ng

from ckptd.errors import Error, Unreachable, VerificationError
from ckptd.transport import Response, Transport

BLOCK_SIZE, SUM_SIZE = 1 << 20, 4
# Fewer blocks than this are not worth a connection of their own.
SHORTEST_STRETCH = 32

Block = Sequence[memoryview]  # The buffers that its bytes go to, in order.


def cut(rooms: Iterable[memoryview]) -> Iterator[Block]:
    """The buffers, cut where a body has its sums. The last block is short, or empty."""
    block: list[memoryview] = []
    left = BLOCK_SIZE
    for room in rooms:
        while len(room) >= left:
            yield [*block, room[:left]]
            room, block, left = room[left:], [], BLOCK_SIZE
        if room:
            block.append(room)
            left -= len(room)
    yield block


def hang_up(reply: Response) -> None:
    """If the reply was read to its end, its connection serves later requests."""
    if not reply.isclosed():  # type: ignore[attr-defined]
        reply.close()
    reply.release_conn()


@dataclass(frozen=True)
class Body:
    """`request` asks for it from one byte to before another, or with None to its end."""

    transport: Transport
    path: str
    request: Callable[[int, int | None], Response]
    sum_size: int
    seed: int
    resumable: bool = True

    def is_sound(self, number: int, block: Block, checksum: bytes) -> bool:
        if not self.sum_size:
            return True
        crc = (self.seed + number) % 2**32
        for room in block:
            crc = zlib_ng.crc32(room, crc)
        return crc.to_bytes(SUM_SIZE, "little") == checksum

    def check(self, number: int, block: Block, checksum: bytes) -> None:
        if not self.is_sound(number, block, checksum):
            raise VerificationError(f"{self.path} arrived with other bytes; download it again")


class Connection:
    """It begins with `reply` at block 0, if there is one, and asks for no block from `end` on."""

    def __init__(self, body: Body, reply: Response | None = None, end: int | None = None) -> None:
        self._body, self._reply, self._next = body, reply, 0
        self._stride = BLOCK_SIZE + body.sum_size
        self._end = None if end is None else end * self._stride

    def hang_up(self) -> None:
        if self._reply:
            hang_up(self._reply)
        self._reply = None

    def _fill(self, room: memoryview) -> None:
        # urllib3's own readinto receives into a new bytes object and copies that.
        source: http.client.HTTPResponse = self._reply._fp  # type: ignore[union-attr]
        try:
            received = source.readinto(room)
        except (OSError, http.client.HTTPException) as cause:
            raise self._body.transport.failure(cause) from cause
        if received < len(room):
            raise Unreachable(f"{self._body.transport.url} ended the download early")

    def try_once(self, number: int, block: Block) -> bytes:
        """Returns the sum that came with the block."""
        checksum = bytearray(self._body.sum_size)
        rooms = [room for room in (*block, memoryview(checksum)) if room]
        try:
            # An empty body is asked for too, since the server may refuse the request.
            if (rooms or not number) and (not self._reply or number != self._next):
                self.hang_up()
                self._reply = self._body.request(number * self._stride, self._end)
            for room in rooms:
                self._fill(room)
        except Error:
            self.hang_up()
            raise
        self._next = number + 1
        return bytes(checksum)

    def receive_unchecked(self, number: int, block: Block) -> bytes:
        if not self._body.resumable:
            return self.try_once(number, block)
        return self._body.transport.retry(lambda: self.try_once(number, block))

    def receive(self, number: int, block: Block) -> None:
        self._body.check(number, block, self.receive_unchecked(number, block))


class _Stretch:
    """Neighbouring blocks, which belong to the first connection that is ready for them."""

    def __init__(self, numbers: range) -> None:
        self.numbers, self._claim = numbers, threading.Lock()
        self.done: Future[None] = Future()

    def claim(self) -> bool:
        return self._claim.acquire(blocking=False)


class Spread:
    """Receives many blocks over several connections. `on_block` is called by one thread at a time.

    The caller's connection goes on into every stretch whose own connection has not brought a block
    yet. So a server with a long line, or a proxy that ignores ranges, only costs the gain.
    """

    def __init__(self, body: Body, first: int, blocks: list[Block], on_block: Callable[[], None]):
        self._body, self._first, self._on_block = body, first, on_block
        self._blocks, self._reporting = dict(enumerate(blocks, first)), threading.Lock()

    def run(self, own: Connection, connections: int) -> None:
        size = len(self._blocks)
        count = max(1, min(connections if self._body.resumable else 1, size // SHORTEST_STRETCH))
        edges = [self._first + size * part // count for part in range(count + 1)]
        stretches = [_Stretch(range(*pair)) for pair in itertools.pairwise(edges)]
        try:
            for stretch in stretches[1:]:
                self._start_helper(stretch)
            for stretch in stretches:
                if stretch.claim():
                    self._receive(own, stretch.numbers)
                    stretch.done.set_result(None)
                else:
                    own.hang_up()
            for stretch in stretches:
                stretch.done.result()
        finally:
            self._stop()

    def _start_helper(self, stretch: _Stretch) -> None:
        helper = threading.Thread(target=self._help, args=[stretch], name="ckptd-load", daemon=True)
        # Some releases of Python start no thread once the main one has ended.
        with contextlib.suppress(RuntimeError):
            helper.start()

    def _help(self, stretch: _Stretch) -> None:
        connection, first = Connection(self._body, end=stretch.numbers.stop), stretch.numbers.start
        data = memoryview(bytearray(BLOCK_SIZE))
        try:
            checksum = connection.try_once(first, [data])
        except Error:
            return
        try:
            if stretch.claim():
                self._body.check(first, [data], checksum)
                for room in self._blocks.get(first, []):
                    room[:], data = data[: len(room)], data[len(room) :]
                self._report()
                self._receive(connection, stretch.numbers[1:])
                stretch.done.set_result(None)
        except BaseException as error:
            stretch.done.set_exception(error)
            self._stop()
        finally:
            connection.hang_up()

    def _receive(self, connection: Connection, numbers: range) -> None:
        for number in numbers:
            if (block := self._blocks.get(number)) is None:
                return
            connection.receive(number, block)
            self._report()

    def _report(self) -> None:
        with self._reporting:
            if self._blocks:
                self._on_block()

    def _stop(self) -> None:
        """Also lets go of the buffers, since a helper may wait for its answer much longer."""
        with self._reporting:
            self._blocks = {}
