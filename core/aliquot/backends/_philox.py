"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): random bits as a function of position."""

import functools
import hashlib
from dataclasses import dataclass, replace
from typing import Any

MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
ROUNDS = 10
LOW_HALF = 0xFFFFFFFF


@dataclass(frozen=True)
class Stream:
    """Names an endless sequence of random bits. It has no state to save or to advance.

    The Philox key is a hash of `seed` and `purpose`. The counter's low half is a position, and
    its high half is `step`. Streams that differ in any of the three are independent.
    """

    seed: int
    purpose: str
    step: int = 0

    def fork(self, purpose: object) -> "Stream":
        """Return an independent stream for one part of this stream's job."""
        return replace(self, purpose=f"{self.purpose}/{purpose}")

    @property
    def key(self) -> int:
        """The 64-bit Philox key. It is the same for every `step`, so do not use it as a draw."""
        return _key(self.seed, self.purpose)


@functools.lru_cache(maxsize=256, typed=True)
def _key(seed: int, purpose: str) -> int:
    digest = hashlib.blake2b(f"{seed}:{purpose}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def philox(xp: Any, positions: Any, step: int, key: int) -> Any:
    """Return the four words, uint32 `(n, 4)`, at each of `n` positions."""
    positions = positions.astype(xp.uint64)
    a = positions & LOW_HALF
    b = positions >> 32
    c = xp.full_like(a, step & LOW_HALF)
    d = xp.full_like(a, step >> 32)
    key_low = key & LOW_HALF
    key_high = key >> 32
    for _ in range(ROUNDS):
        p = a * MULTIPLIERS[0]
        q = c * MULTIPLIERS[1]
        a = (q >> 32) ^ b ^ key_low
        b = q & LOW_HALF
        c = (p >> 32) ^ d ^ key_high
        d = p & LOW_HALF
        key_low = (key_low + KEY_STEPS[0]) & LOW_HALF
        key_high = (key_high + KEY_STEPS[1]) & LOW_HALF
    return xp.stack([a, b, c, d], axis=1).astype(xp.uint32)
