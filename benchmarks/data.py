"""The data sets that several benchmarks use."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from numax.core.arrays import Floats, Matrix, iter_row_blocks
from numax.datasets import load_digits, load_mnist, load_squares

SIDE, MAX_SHIFT = 32, 2


def load_gpt2_tokens() -> Matrix:
    """Read GPT-2's token vectors from Hugging Face."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download("openai-community/gpt2", "model.safetensors"), "np") as file:
        return file.get_tensor("wte.weight")


DATA: dict[str, Callable[[], Matrix]] = {
    "digits": lambda: load_digits()[0],
    "squares": load_squares,
    "mnist": lambda: load_mnist()[0],
    "mnist20": lambda: load_mnist(size=20)[0],
    "glosses": lambda: np.load(Path(os.environ["NUMAX_DATA"], "glosses", "minilm.npy")),
    "gpt2": load_gpt2_tokens,
}


def draw_shifted_mnist(n_samples: int, n_features: int) -> Floats:
    """Draw 32 x 32 digits moved by up to two pixels, and keep their leading principal axes."""
    margin = (SIDE - 28) // 2 + MAX_SHIFT
    images = np.pad(load_mnist()[0].reshape(-1, 28, 28), np.outer([0, margin, margin], [1, 1]))
    moved = sliding_window_view(images, (SIDE, SIDE), axis=(1, 2))
    draws = np.random.default_rng(0).choice(np.prod(moved.shape[:3]), n_samples, replace=False)
    pixels = moved[np.unravel_index(draws, moved.shape[:3])].reshape(n_samples, -1)
    if n_features == SIDE**2:
        return pixels.astype(np.float32)
    axes = np.linalg.eigh(np.cov(pixels[:20_000].T))[1][:, ::-1][:, :n_features].astype(np.float32)
    return np.vstack([pixels[block] @ axes for block in iter_row_blocks(*pixels.shape)])
