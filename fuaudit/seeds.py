"""Every random choice draws on a seed derived from its purpose, so that none disturbs another.

Renaming a purpose changes its draws, and so the results that users get from their seeds.
"""

import hashlib
import secrets

import numpy as np


def _hashed(size: int, *parts: int | str) -> int:
    key = "/".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(key, digest_size=size).digest())


def derive(seed: int, *purpose: int | str) -> int:
    return _hashed(7, seed, *purpose)


def new_secret() -> int:
    """For noise that protects: `--seed` gets committed, and would let anyone draw it again."""
    return secrets.randbits(256)


def derive_secret(secret: int, *purpose: int | str) -> int:
    return _hashed(32, secret, *purpose)


def secret_generator(secret: int, *purpose: int | str) -> np.random.Generator:
    """AES in counter mode. PyTorch's CPU generator keeps 32 bits of a seed, and both its draws and
    NumPy's can be predicted from earlier ones."""
    from randomgen import AESCounter

    return np.random.Generator(AESCounter(key=_hashed(16, secret, *purpose)))


def generator(seed: int, *purpose: int | str) -> np.random.Generator:
    return np.random.default_rng(derive(seed, *purpose))
