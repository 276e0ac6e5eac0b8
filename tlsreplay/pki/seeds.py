"""Bytes and keys that are the same for the same seed, on any machine and in every release."""

import os
from functools import cache
from importlib import import_module
from typing import Any

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tlsreplay.crypto import rawrsa
from tlsreplay.crypto.publickeys import raw_key_class

# RSA key generation takes no seed, so every seeded run shares this key. It protects nothing.
_P = int(
    "eafc77dffb833748d586c5eb7f9000753fc6af7422161ead11fdc56a607a06e2590d4275fff5fb807c6de5"
    "a5119f42cfa5263eeba9b8d329761d203d00a6ae55f0d0dfbcac95d32b030b82f9bac041ce2014e70ecb15"
    "c2ab1f2eb7d22df42262c8a75bb5a54a5ebfd0f37f73f51f28d2d78e97fda9bdab0a820052eeb2b4c2a7",
    16,
)
_Q = int(
    "d26eb2d49c2a1ab9a000e389d26c178be237f0fdbc272abcf2f746c377b455c2d5344461d2f2cace650167"
    "2f11529449b3d49397d5f96a52d4f577ebaee149b50d5112fd47b0134a715aa9a10515df53207b6a56135e"
    "085ab4efeadf1948c8cb204fc0fd1b161642c3d39000c505897d0a5f827dfceb27a058be1e3fc2b43cdd",
    16,
)
_WEAK_P = int(
    "f0289f83f5fde782487811c274d12acae9903bb9c2aae042c917b6f14ef18d61"
    "33f244c4db75673d8eea48ba7cfcc821f7f6edbe3edae47371a79c752c0ec06f",
    16,
)
_WEAK_Q = int(
    "ca1d36afbcc4a683e9bdb8e4d0d28eee8538b13c0d388102c559d105ce9c6330"
    "91c8deb84eb5e7facbe722eedb7c44c94284cd21bd7ae3972eb5a35cb527da31",
    16,
)
_EXPORT_P = 0xC4B21AFC43A3DFA351602262B812B9C3D56422BF0E556305E7BBECF79B336A0B
_EXPORT_Q = 0xE46668D2FF05A4762F33AA84BADE37D678F5BE42A4A2BF3D828A60EF8EAEEDAB
_SEED_SIZES = {"Ed448": 57}


def derive(seed: str | None, label: str, size: int) -> bytes:
    """With no seed, random bytes."""
    if seed is None or not size:
        return os.urandom(size)
    material = f"tlsreplay\0{label}\0{seed}".encode("utf-8", "surrogateescape")
    return hashes.Hash.hash(hashes.SHAKE256(size), material)


def private_key(seed: str | None, label: str, kind: str, curve: str = "") -> Any:
    if kind.startswith("RSA"):
        return _rsa_key(seeded=seed is not None)
    label = f"key/{label}/{kind}/{curve}"
    if kind == "ECDSA":
        group = getattr(ec, curve)()
        scalar = int.from_bytes(derive(seed, label, 80)) % (group.group_order - 1) + 1
        return ec.derive_private_key(scalar, group)
    key_class = raw_key_class(kind, "Private")
    load = key_class.from_seed_bytes if kind.startswith("MLDSA") else key_class.from_private_bytes
    return load(derive(seed, label, _SEED_SIZES.get(kind, 32)))


def is_mldsa(key: Any) -> bool:
    return type(key).__name__.startswith("MLDSA")


def sign_mldsa(key: Any, content: bytes) -> bytes:
    """The deterministic variant of FIPS 204, where cryptography only signs at random.

    It is not constant-time: test keys only.
    """
    level = type(key).__name__.removeprefix("MLDSA").removesuffix("PrivateKey")
    scheme = getattr(import_module("dilithium_py.ml_dsa"), f"ML_DSA_{level}")
    _, expanded = scheme.key_derive(key.private_bytes_raw())
    return bytes(scheme.sign(expanded, content, deterministic=True))


@cache
def _rsa_key(seeded: bool) -> Any:
    """One for the whole process: making it takes a tenth of a second."""
    if not seeded:
        return rsa.generate_private_key(65537, 2048)
    return _rsa_key_of(_P, _Q)


def weak_rsa_key(bits: int = 1024) -> Any:
    """It has 1024 or 512 bits."""
    return _rsa_key_of(_WEAK_P, _WEAK_Q) if bits == 1024 else _rsa_key_of(_EXPORT_P, _EXPORT_Q)


def _rsa_key_of(p: int, q: int) -> Any:
    return rawrsa.private_key(p, q, rsa.rsa_recover_private_exponent(65537, p, q), 65537)
