"""A sample: a line of an index file, a JPEG file decoded by PIL, and hashed words."""

from __future__ import annotations

import json
import linecache
import zlib
from pathlib import Path
from typing import Any, Tuple

import numpy as np
from PIL import Image

from oomkit.trial import Settings

VOCABULARY = 10_000
MAX_WORDS = 16
PADDING = 0
Sample = Tuple[Any, Any, Any]  # image, words, label


def decode_in_full(path: Path, size: int) -> Any:
    """Full decode, Lanczos, and float32 from 0 to 1 with the channels first."""
    return to_floats(resize_with_lanczos(path, size))


def resize_with_lanczos(path: Path, size: int, draft: bool = False) -> Any:
    with Image.open(path) as image:
        if draft:
            image.draft("RGB", (size, size))
        return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.LANCZOS))


def to_floats(pixels: Any) -> Any:
    return np.ascontiguousarray(pixels.transpose(2, 0, 1), dtype="float32") / np.float32(255)


def word_ids(text: str) -> Any:
    words = text.lower().split()[:MAX_WORDS]
    ids = [1 + zlib.crc32(word.encode()) % (VOCABULARY - 1) for word in words]
    return np.array(ids + [PADDING] * (MAX_WORDS - len(ids)), dtype="int64")


def count_classes(prepared: Path) -> int:
    return json.loads((prepared / "counts.json").read_text())["classes"]


class Samples:
    """One split of the prepared data: "train" or "eval"."""

    def __init__(self, settings: Settings, split: str) -> None:
        self.folder = settings.prepared
        self.index = str(self.folder / f"{split}.jsonl")
        self.size = settings.image_size
        self.length: int = json.loads((self.folder / "counts.json").read_text())[split]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, number: int) -> Sample:
        path, text, label = json.loads(linecache.getline(self.index, number + 1))
        return self.image(self.folder / path), word_ids(text), np.array([label], dtype="int64")

    def image(self, path: Path) -> Any:
        return decode_in_full(path, self.size)


class ArraySamples(Samples):
    """The same samples with no call to PIL: the pixels were decoded beforehand."""

    def __init__(self, settings: Settings, split: str) -> None:
        super().__init__(settings, split)
        self.length = min(self.length, settings.decoded_images)

    def image(self, path: Path) -> Any:
        return to_floats(np.load(f"{path}.npy"))
