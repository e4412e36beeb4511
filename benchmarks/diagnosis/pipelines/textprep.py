"""Text preparation in pure Python."""

import unicodedata

import numpy as np

BUCKETS = 1 << 16


def clean(text):
    kept = []
    for char in unicodedata.normalize("NFD", text):
        if unicodedata.category(char) in ("Mn", "Cc"):
            continue
        kept.append(" " if char.isspace() else char.lower())
    return "".join(kept)


def pieces(text):
    found = []
    for word in text.split():
        marked = f"<{word}>"
        for start in range(len(marked) - 2):
            found.append(marked[start : start + 3])
    return found


def bucket(piece):
    first, second, third = piece.encode()
    return (first * 961 + second * 31 + third) % BUCKETS


def encode(text, length=256):
    ids = [bucket(piece) for piece in pieces(clean(text))][:length]
    return np.array(ids + [0] * (length - len(ids)), np.int32)
