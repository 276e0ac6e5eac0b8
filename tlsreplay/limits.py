"""Bounds on input, far above real use. docs/limits.md has those that a user may meet."""

MIB = 1 << 20

# Files. Past one of these a transcript is `unreadable`.
FILE_BYTES = 256 * MIB
LINES = 5_000_000
LINE_BYTES = 64 * 1024
REPEATED_BYTES = 32 * MIB  # what the `*` lines of one file may stand for
FLOWS = 200_000  # a DTLS double ends a connection that comes within 1,000 of this

# Conversations. Past one of these a transcript is `partial`, and a double refuses its peer.
CONNECTION_BYTES = 48 * MIB  # from one live peer, in one captured connection, or decompressed
MESSAGES = 200_000  # records, messages and DTLS fragments, each, from one side; QUIC packets
MESSAGE_BYTES = MIB  # past this one it is `failed`
DECOMPRESSED_BYTES = MIB  # a certificate message, which is never expanded past its declared size
# CRYPTO frames, fragments or records that wait for earlier ones or for their keys. Memory is taken
# only for those that arrive, whatever length or offset they declare.
WAITING_FRAGMENTS = 4_096
HANDSHAKES = 1_000  # renegotiations and post-handshake authentications in one conversation
DH_BITS = 8_192  # and those of a DSA prime
RSA_BITS = 16_384
RSA_EXPONENT_BITS = 64
KEYLOG_CANDIDATES = 10_000  # secrets with one label and one client random
QUIC_FRAMES = 1_000_000  # frames and ACK ranges, together, in one conversation
QUIC_FAILED_OPENS = 500_000  # tries to open a packet, with any secret or length

# The rest of QUIC
QUIC_LOOKAHEAD = 256  # the first packets; a later Retry or Version Negotiation is not followed
QUIC_ATTEMPTS = 8  # how often the client may begin; the packets of a later attempt do not open
QUIC_IN_FLIGHT = 64  # packets of a double's that are not acknowledged, after which its data waits

# The search for the cause of a wrong MAC, Finished, binder or signature. Past these it names none.
CAUSE_CANDIDATES = 3  # for the secret; the others are not tried
CAUSE_TRIALS = 3_000
CAUSE_MESSAGES = 40  # in one handshake hash
CAUSE_BYTES = 128 * 1024  # of those messages

# Logs. Past one of these, `import` and `show --salvage` refuse the log.
LOG_BYTES = 64 * MIB
LOG_LINES = 1_000_000
LOG_DUMPS = 200_000  # reads and writes; salvage also reads no more records of one run of rows
LOG_CONNECTIONS = 10_000
# How far `*` lines may fill a log. `<SPACES/NULS>` lines past this count as missing rows.
LOG_REPEATED_BYTES = 64 * 1024

# Captures
CAPTURE_BLOCK_BYTES = 64 * MIB  # one pcapng block; the capture counts as corrupt from a larger one
PRELUDE_BYTES = 128 * 1024  # a connection with no ClientHello this far in counts as not TLS
UNDECIDED_BYTES = MIB  # the same, while the connection's first bytes may yet arrive
# Open connections that have carried no data, as in a port scan. Then the older half are forgotten.
SILENT_CONNECTIONS = 20_000
# Of all the DTLS and QUIC connections that are held. Then the longest silent one is written out.
UDP_BYTES = 192 * MIB
PACKET_LAYERS = 32  # headers of links, tunnels and IP; a frame with more is skipped and reported
FRAGMENTED_PACKETS = 1_024  # IP packets that wait for a fragment; then the oldest is dropped

# Commands
SEARCHED_BYTES = MIB  # a folder's file with no header or row this far in is skipped and counted
KEYLOG_WARNINGS = 10  # about one key log's bad lines; further ones are skipped in silence
HOST_NAMES = 10_000  # server names in one `serve --hosts`; then a new one is refused
OUTPUT_BYTES = 256 * 1024  # kept of what a peer's command prints: half its start, half its end
PAGE_TRACED_MESSAGES = 2_000  # the page shows their key schedule, and `show --trace` the rest
PAGE_VIEWS = 300  # the worst failures of `check`; the page has no annotated view of later ones
# A double's first connections, whose key shares `edit --seed` finds again. For a later one it needs
# the saved shared secret.
SEEDED_CONNECTIONS = 4
BISECT_CONNECTIONS = 200  # then it names no cause, and exits 3
BISECT_ANSWER_BYTES = 256 * 1024  # a server whose first flight is longer counts as stalled
