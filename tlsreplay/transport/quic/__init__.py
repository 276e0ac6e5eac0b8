"""QUIC versions 1 and 2 (RFC 9000, 9001, 9368 and 9369).

`reader` cuts datagrams into `packets`, has `opening` remove their `protection`, and hands the
CRYPTO `frames` to `handshake`. `attempts` has looked ahead for a Retry or a Version Negotiation.
`connection` holds each packet to the rules. A live endpoint starts at `link`.
"""
