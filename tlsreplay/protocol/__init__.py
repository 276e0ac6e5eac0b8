"""The rules of TLS, written once, for both sides: order, negotiation and proofs."""
