"""Writes the seeds of fuzz_codec, and with a path also all of them as one fixture.

This encoder follows the headers of codecs/ and shares no code with them. A seed's layout is in
tests/unit/codecs/example.h. The fixture of a released version is never written again.
"""

import ctypes
import random
import struct
import sys
from pathlib import Path

CORPUS = Path(__file__).with_name("corpus") / "codec"
BLOCK = 256 << 10
KIND_PLANES, KIND_DIFFERENCE, KIND_CAST = 1, 2, 3
RAW, PLANES, UNCHANGED, GAPS, GROUPED = range(5)
# The stored number, the width, whether the top rotates, and the shift that gives the exponent.
DTYPES = {
    "u8": (2, 1, False, 11),
    "i16": (5, 2, False, 12),
    "i32": (7, 4, False, 12),
    "i64": (9, 8, False, 12),
    "f16": (10, 2, True, 10),
    "bf16": (11, 2, True, 7),
    "f32": (12, 4, True, 7),
    "f64": (13, 8, True, 4),
    "c64": (14, 4, True, 7),
    "f8": (15, 1, False, 11),
}
ZSTD = ctypes.CDLL("libzstd.so.1")


def u32(number):
    return struct.pack("<I", number)


def dense(data):
    if not data:
        return b""
    if len(set(data)) == 1:
        return u32(data[0] << 2 | 3)
    frame = ctypes.create_string_buffer(len(data) + 1024)
    size = ZSTD.ZSTD_compress(
        frame, ctypes.c_size_t(len(frame)), data, ctypes.c_size_t(len(data)), 1
    )
    return u32(size << 2 | 1) + frame.raw[:size] if size < len(data) else u32(len(data) << 2) + data


def stream(values):
    data = bytes(values)
    others = data.replace(b"\0", b"")
    if not 0 < len(others) < len(data) / 2:
        return dense(data)
    bits = int("".join("1" if byte else "0" for byte in reversed(data)), 2)
    bitmap = bits.to_bytes((len(data) + 7) // 8, "little")
    return u32(len(others) << 2 | 2) + dense(bitmap) + dense(others)


def planes(values, count):
    return b"".join(stream(value >> 8 * n & 255 for value in values) for n in range(count))


class Elements:
    def __init__(self, dtype):
        self.number, self.width, self.rotates, self.shift = DTYPES[dtype]
        self.bits, self.low = 8 * self.width, max(0, 8 * self.width - 16)

    def pack(self, values):
        return b"".join(value.to_bytes(self.width, "little") for value in values)

    def rotated(self, value):
        top, rest = divmod(value, 1 << self.low)
        return (top << 1 & 0xFFFF | top >> 15) << self.low | rest if self.rotates else value

    def difference(self, value, base):
        step = (value - base) % (1 << self.bits)
        negative = step >> (self.bits - 1)
        top, rest = divmod((1 << self.bits) - 1 - step if negative else step, 1 << self.low)
        return (top * 2 + negative) << self.low | rest

    def exponent(self, value):
        return ((value << 8 if self.width == 1 else value >> self.low) & 0x7FFF) >> self.shift

    def gaps(self, plain, base):
        changed = [i for i in range(len(plain)) if plain[i] != base[i]]
        gaps = []
        for before, at in zip([-1, *changed], changed, strict=False):
            long, rest = divmod(at - before - 1, 255)
            gaps += [255] * long + [rest]
        differences = [self.difference(plain[i], base[i]) for i in changed]
        return u32(len(changed)) + u32(len(gaps)) + stream(gaps) + planes(differences, self.width)

    def grouped(self, plain, base):
        differences = list(map(self.difference, plain, base))
        tops = [difference >> self.low for difference in differences]
        first = min(map(self.exponent, base)) + 1
        groups = [[] for _ in range(8)]
        for top, value in zip(tops, base, strict=True):
            groups[min(7, max(0, self.exponent(value) - first))].append(min(top, 255))
        out = u32(first) + b"".join(u32(len(group)) + stream(group) for group in groups)
        if self.width == 1:
            return out
        escaped = [top for top in tops if top >= 255]
        return out + u32(len(escaped)) + planes(escaped, 2) + planes(differences, self.width - 2)

    def block(self, method, plain, base):
        write = {
            RAW: lambda: self.pack(plain),
            PLANES: lambda: planes(list(map(self.rotated, plain)), self.width),
            UNCHANGED: lambda: b"",
            GAPS: lambda: self.gaps(plain, base),
            GROUPED: lambda: self.grouped(plain, base),
        }
        return bytes([method]) + write[method]()

    def encode(self, kind, methods, plain, base, tail=b""):
        step, blocks, ends = BLOCK // self.width, b"", b""
        for n, method in enumerate(methods):
            blocks += self.block(method, plain[n * step :][:step], base[n * step :][:step])
            ends += u32(8 + 4 * len(methods) + len(blocks))
        size = len(plain) * self.width + len(tail)
        return bytes([1, kind, self.number, 0]) + u32(size) + ends + blocks + tail


def example(*parts):
    return b"".join(u32(len(part)) + part for part in parts)


def weights(elements, count, rng):
    """Both signs, and ten exponents where the type has so many."""
    shift = elements.shift + elements.bits - 16
    exponents = min(10, 1 << (elements.bits - 1 - shift))
    return [
        rng.getrandbits(1) << (elements.bits - 1)
        | rng.randrange(exponents) << shift
        | rng.getrandbits(shift)
        for _ in range(count)
    ]


def moved(elements, base, share, rng):
    steps = [1, -1, 2, -3, 127, -128, 128, 0x4321]
    return [
        (value + (rng.choice(steps) << rng.choice([0, elements.low]))) % (1 << elements.bits)
        if rng.random() < share
        else value
        for value in base
    ]


def seeds():
    rng = random.Random(1)
    for dtype in DTYPES:
        elements = Elements(dtype)
        base = weights(elements, 70, rng)
        plain = moved(elements, base, 0.4, rng)
        packed = elements.pack(plain)
        encoded = elements.encode(KIND_DIFFERENCE, [GROUPED], plain, base)
        yield f"grouped_{dtype}", example(encoded, elements.pack(base), packed)
        tail = packed[: elements.width - 1]
        encoded = elements.encode(KIND_PLANES, [PLANES], plain, [], tail)
        yield f"planes_{dtype}", example(encoded, b"", packed)

    for dtype in ("u8", "bf16", "f32"):
        elements = Elements(dtype)
        base = weights(elements, 700, rng)
        plain = moved(elements, base[:100], 0.3, rng) + base[100:-1] + [base[-1] ^ 1]
        encoded = elements.encode(KIND_DIFFERENCE, [GAPS], plain, base)
        yield f"gaps_{dtype}", example(encoded, elements.pack(base), elements.pack(plain))

    bf16, f32 = Elements("bf16"), Elements("f32")
    base = weights(bf16, 64, rng)
    plain, repeats = moved(bf16, base, 0.1, rng), BLOCK // 128 + 1
    encoded = bf16.encode(KIND_DIFFERENCE, [GROUPED, RAW], plain * repeats, base * repeats)
    yield "two_blocks", example(encoded, bf16.pack(base), bf16.pack(plain))

    master = f32.pack([0x3F808000, 0x3F818000, 0x3F808001, 0x80000000, 0xFFC12345, 0x7F7FFFFF])
    rounded = [0x3F80, 0x3F82, 0x3F81, 0x8000, 0x7FC0, 0x7F80]
    encoded = bf16.encode(KIND_CAST, [UNCHANGED], rounded, rounded)
    yield "cast", example(encoded, master, bf16.pack(rounded))
    plain = [*rounded[:4], 0xFFC1, 0x7F7F]
    encoded = bf16.encode(KIND_CAST, [GAPS], plain, rounded)
    yield "cast_with_gaps", example(encoded, master, bf16.pack(plain))


if __name__ == "__main__":
    made = dict(seeds())
    CORPUS.mkdir(exist_ok=True)
    for name, content in made.items():
        (CORPUS / name).write_bytes(content)
    for path in sys.argv[1:]:
        Path(path).write_bytes(b"".join(made.values()))
