"""Every random choice draws on a seed derived from its purpose, so that none disturbs another."""

import hashlib
import secrets

import numpy as np


def derive(seed: int, *purpose: int | str) -> int:
    key = "/".join(map(str, (seed, *purpose))).encode()
    return int.from_bytes(hashlib.blake2b(key, digest_size=7).digest())


def new_secret() -> int:
    """For noise that protects: `--seed` gets committed, and would let anyone draw it again."""
    return secrets.randbits(62)


def generator(seed: int, *purpose: int | str) -> np.random.Generator:
    return np.random.default_rng(derive(seed, *purpose))
