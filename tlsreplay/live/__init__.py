"""Sockets and processes: doubles, the relay, regeneration and the openssl stand-in."""
