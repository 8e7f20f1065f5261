"""Seeded inputs that resemble real text, images and speech."""

import numpy as np
from transformers import AutoTokenizer

from benchmarks.corpus import Array, Feed

BATCHES = (1, 2, 5)
TEXT_SIZES = ((1, 7), (2, 19), (5, 37))  # (batch, tokens)

TEXT = (
    "The lighthouse keeper climbed the stairs every evening to light the lamp. "
    "From the top he could see the fishing boats return to the harbour, and "
    "beyond them the grey line where the sea met the sky. In winter the storms "
    "kept the supply ship away for weeks, so he grew potatoes behind the wall "
    "and read the same twelve books again. Nobody in the village remembered "
    "when he had arrived, but everyone set their clocks by his light."
)
PHONEMES = "ðə lˈaɪthaʊs kˈiːpɚ klˈaɪmd ðə stˈɛɹz ˈɛvɹi ˈiːvnɪŋ tə lˈaɪt ðə lˈæmp."  # noqa: RUF001


def text_feed(repo: str, batch: int, length: int, *, token_types: bool = False) -> Feed:
    """Tokenized prose; the rows after the first end in padding."""
    tokenizer = AutoTokenizer.from_pretrained(repo)
    words = TEXT.split()
    rows = [" ".join(words[3 * row :]) for row in range(batch)]
    encoded = tokenizer(rows, truncation=True, max_length=length)
    ids = np.array(encoded["input_ids"], dtype=np.int64)
    mask = (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)
    ids[mask == 0] = tokenizer.pad_token_id or 0
    feed = {"input_ids": ids, "attention_mask": mask}
    if token_types:
        feed["token_type_ids"] = mask * (np.arange(length) > length // 2)
    return feed


def text_feeds(repo: str, *, token_types: bool = False) -> list[Feed]:
    return [text_feed(repo, *size, token_types=token_types) for size in TEXT_SIZES]


def noise(*shape: int, scale: float = 1.0, seed: int = 0) -> Array:
    rng = np.random.default_rng([seed, *shape])
    return (scale * rng.standard_normal(shape)).astype(np.float32)


def images(batch: int, height: int, width: int) -> Array:
    """Smooth patterns with fine grain, in the range of normalized photographs."""
    rng = np.random.default_rng([batch, height, width])
    fy, fx, phase = rng.uniform(0, 12, (3, batch, 3, 1, 1))
    y, x = np.linspace(0, 1, height)[:, None], np.linspace(0, 1, width)
    pattern = np.sin(fy * y + phase) * np.cos(fx * x)
    return np.asarray(pattern, np.float32) + noise(batch, 3, height, width, scale=0.1)


def audio(batch: int, samples: int) -> Array:
    """Voice-like harmonic tones at 16 kHz, pulsing at the rate of syllables."""
    t = np.arange(samples) / 16_000
    pitch = 110.0 + 25.0 * np.arange(batch)[:, None]
    tone = sum(np.sin(2 * np.pi * k * pitch * t) / k for k in range(1, 8))
    wave = 0.3 * tone * np.sin(2 * np.pi * 2 * t) ** 2
    return np.asarray(wave, np.float32) + noise(batch, samples, scale=0.01)
