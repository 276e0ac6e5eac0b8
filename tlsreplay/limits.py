"""Bounds on input, far above real use. docs/limits.md lists them for users."""

MIB = 1 << 20

FILE_BYTES = 256 * MIB
LINES = 5_000_000
LINE_BYTES = 64 * 1024
SEARCHED_BYTES = MIB  # of a file in a folder, for a sign that it is a transcript
REPEATED_BYTES = 32 * MIB  # what the `*` lines of one file may stand for
CONNECTION_BYTES = 48 * MIB  # from one live peer, in one captured connection, or decompressed
FLOWS = 200_000
MESSAGES = 200_000  # records and messages, each, in one conversation
MESSAGE_BYTES = MIB
DECOMPRESSED_BYTES = MIB
WAITING_FRAGMENTS = 4_096  # CRYPTO frames or DTLS fragments that lie beyond a gap
HANDSHAKES = 1_000  # renegotiations and post-handshake authentications in one conversation
DH_BITS = 8_192
RSA_BITS = 16_384
RSA_EXPONENT_BITS = 64
KEYLOG_CANDIDATES = 10_000  # secrets with one label and one client random
HOST_NAMES = 10_000  # server names, each with its own certificate, in one `serve --hosts`
OUTPUT_BYTES = 256 * 1024  # kept of what a peer's command prints: half its start, half its end
KEYLOG_WARNINGS = 10  # about the bad lines of one key log
PAGE_TRACED_MESSAGES = 2_000  # the first ones, beside which the page shows the key schedule
SEEDED_CONNECTIONS = 4  # a double's first ones, whose key shares `edit --seed` finds again

# The search for the cause of a wrong MAC, Finished, binder or signature
CAUSE_CANDIDATES = 3  # for the secret
CAUSE_TRIALS = 3_000
CAUSE_MESSAGES = 40  # in one handshake hash
CAUSE_BYTES = 128 * 1024  # of those messages

# QUIC
QUIC_FRAMES = 1_000_000  # frames and ACK ranges, together, in one conversation
QUIC_FAILED_OPENS = 500_000  # tries to open a packet, with any secret or length
QUIC_LOOKAHEAD = 256  # the first packets, among which Retry and Version Negotiation count
QUIC_ATTEMPTS = 8  # how often the client may begin
QUIC_IN_FLIGHT = 64  # packets of a double's that are not acknowledged, after which its data waits

# Logs
LOG_BYTES = 64 * MIB
LOG_LINES = 1_000_000
LOG_DUMPS = 200_000  # reads and writes
LOG_CONNECTIONS = 10_000
LOG_REPEATED_BYTES = 64 * 1024  # how far `*` and `<SPACES/NULS>` lines may fill a log

# check
PAGE_VIEWS = 300  # failures whose annotated view is in the page, the worst first

# bisect
BISECT_CONNECTIONS = 200
BISECT_ANSWER_BYTES = 256 * 1024  # that are read of a server's first flight

# Captures
CAPTURE_BLOCK_BYTES = 64 * MIB  # one pcapng block
PRELUDE_BYTES = 128 * 1024  # how far into a connection a ClientHello is looked for
UNDECIDED_BYTES = MIB  # the same, while the connection's first bytes may yet arrive
SILENT_CONNECTIONS = 20_000  # open connections that have carried no data, as in a port scan
UDP_BYTES = 192 * MIB  # of all the DTLS and QUIC connections that are held at once
PACKET_LAYERS = 32  # headers of links, tunnels and IP in one frame
FRAGMENTED_PACKETS = 1_024  # IP packets that wait for a fragment
