"""Each `cert:` kind: a function that changes a sound chain, and whose docstring describes it."""

from tlsreplay.pki.flaws import contents, curves, names, paths, status
from tlsreplay.pki.flaws.flaw import FLAWS

__all__ = ["FLAWS", "contents", "curves", "names", "paths", "status"]
