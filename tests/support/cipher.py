"""MindSpore's cipher frames, made and opened with the cryptography package."""

import os
import struct

from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

MAGICS = {"AES-GCM": 0x7F3A5ED8, "AES-CBC": 0x7F3A5ED9, "SM4-CBC": 0x7F3A5EDA}
KEY = bytes(range(100, 116))
KEY_HEADER = {"Checkpoint-Key": KEY.hex()}


def _cipher(mode, key, iv, tag=None):
    if mode == "AES-GCM":
        return Cipher(algorithms.AES(key), modes.GCM(iv[:12], tag))
    algorithm = algorithms.SM4 if mode == "SM4-CBC" else algorithms.AES
    return Cipher(algorithm(key), modes.CBC(iv))


def _run(context, data):
    return context.update(data) + context.finalize()


def seal(plain, key=KEY, mode="AES-GCM"):
    """One frame."""
    iv, is_gcm = os.urandom(16), mode == "AES-GCM"
    encryptor = _cipher(mode, key, iv).encryptor()
    text = _run(encryptor, plain if is_gcm else _run(padding.PKCS7(128).padder(), plain))
    fields = struct.pack("<II16sI", 24 + len(text), 16, iv, len(text))
    return struct.pack("<I", MAGICS[mode]) + (encryptor.tag if is_gcm else b"") + fields + text


def encrypt(data, key=KEY, mode="AES-GCM", frame_size=64 << 20):
    starts = range(0, len(data), frame_size)
    return b"".join(seal(data[start : start + frame_size], key, mode) for start in starts)


def frames(data):
    """Yields each frame's mode, IV, tag and ciphertext."""
    names, at = {magic: name for name, magic in MAGICS.items()}, 0
    while at < len(data):
        mode = names[struct.unpack_from("<I", data, at)[0]]
        tag = data[at + 4 : at + 20] if mode == "AES-GCM" else b""
        at += 4 + len(tag)
        body_size, iv_size, iv, size = struct.unpack_from("<II16sI", data, at)
        at += 28 + size
        assert (body_size, iv_size) == (24 + size, 16) and at <= len(data)
        yield mode, iv, tag, data[at - size : at]


def decrypt(data, key=KEY):
    parts = []
    for mode, iv, tag, text in frames(data):
        plain = _run(_cipher(mode, key, iv, tag).decryptor(), text)
        parts.append(plain if tag else _run(padding.PKCS7(128).unpadder(), plain))
    return b"".join(parts)
