"""What each message, field and secret is for, in a sentence. A name that is missing has none."""

_TEXT = """
ClientHello: The client opens the handshake by listing everything that it can do.
ClientHelloInner: The hello that ECH encrypts within the one before, with its references expanded.
SSLv2ClientHello: A ClientHello in SSLv2's format, which old clients sent to reach old servers.
ServerHello: The server picks a version and a cipher suite from the client's offer.
HelloRetryRequest: The server asks for a second ClientHello, usually with another key share.
HelloRequest: The server asks the client to start a new handshake.
EncryptedExtensions: The server's answers that are not needed to set up the keys.
Certificate: The sender's certificate, then those that lead from it towards a root.
CompressedCertificate: A Certificate message, compressed. Its fields are shown unpacked.
CertificateStatus: An OCSP response, which says that the certificate is not revoked.
ServerKeyExchange: The server's half of the key exchange, signed along with both randoms.
CertificateRequest: The server asks the client for a certificate.
ServerHelloDone: The server has finished its flight and waits for the client.
ClientKeyExchange: The client's half of the key exchange.
CertificateVerify: A signature over the handshake so far, made with the certificate's key.
ChangeCipherSpec: What follows is under the new keys. In TLS 1.3 it only reassures middleboxes.
Finished: A MAC over the handshake so far. It proves that both sides saw the same messages.
NewSessionTicket: A ticket with which the client can resume this session.
EndOfEarlyData: The client has sent all of its 0-RTT data.
KeyUpdate: The sender moves on to its next traffic key.
ApplicationData: What the application sent.
Alert: A warning, a fatal error, or the orderly end of the connection.
Prelude: Plain text before TLS starts, such as STARTTLS.
CONNECTION_CLOSE: Ends a QUIC connection. An alert travels in it as an error code.
Retry: A QUIC server asks the client to start again with a token, to prove its address.
quic_transport_parameters: The sender's QUIC limits, and the connection ids that it vouches for.
Initial packet: Its keys follow from the client's first connection id, so anyone can open it.
HelloVerifyRequest: A DTLS server asks for the hello again with a cookie, to prove the address.
Handshake: One fragment of a DTLS handshake message, with its header.
message_seq: Counts the sender's handshake messages. A message that is sent again keeps its number.
fragment_offset: Where the fragment starts in its message. A message is shown put together, with 0.
fragment_length: The fragment's size. A message is shown put together, with its whole length.
version: The protocol version. TLS 1.3 says 1.2 here and the truth in supported_versions.
random: 32 bytes that make this connection's keys unlike any other's.
session_id: Names a session to resume. In TLS 1.3 the server only echoes it.
cipher_suites: The cipher suites that the client offers, in its order of preference.
cipher_suite: The cipher suite that the server chose.
compression_methods: The record compression on offer. Only null is safe.
extensions: Optional features, each with a type, a length and a value.
server_name: The host that the client wants (SNI). An empty one from the server acknowledges it.
status_request: Asks for a stapled OCSP response, or carries it.
supported_groups: The curves and groups that the sender can use for the key exchange.
ec_point_formats: How points on a curve may be written.
signature_algorithms: The signatures that the sender can check.
application_layer_protocol_negotiation: The protocols offered or chosen for the data (ALPN).
signed_certificate_timestamp: Asks for proof of Certificate Transparency, or carries it.
encrypt_then_mac: With a CBC suite, the MAC covers the ciphertext.
extended_master_secret: Binds the master secret to the whole handshake.
session_ticket: Asks for a ticket, or presents one to resume with.
pre_shared_key: The tickets or external keys offered, or the index of the one chosen.
binders: MACs over this hello, which prove that the client holds each key.
early_data: The client sends, or the server allows, data before the handshake ends.
supported_versions: The versions offered, or the one chosen.
psk_key_exchange_modes: Whether a resumption may do without a new key exchange.
key_share: Public values for the key exchange.
key_exchange: A public key, or with ML-KEM the server's ciphertext.
renegotiation_info: Ties a renegotiation to the handshake before it. Empty in the first.
encrypted_client_hello: A second, encrypted hello, or random bytes that look like one.
cert_data: An X.509 certificate in DER.
algorithm: The algorithm that applies to the rest of this message.
signature: Made with the private key of the sender's certificate.
verify_data: Computed from a secret and the hash of the handshake.
ticket: Opaque to the client: only the server can read it.
ticket_nonce: Makes this ticket's PSK differ from those of the connection's other tickets.
ticket_age_add: Added to the ticket's age, so that an observer cannot link two connections.
ticket_lifetime: For how many seconds the ticket may be used.
Record: The envelope on the wire. A record may hold several messages, or a part of one.
content_type: What the record claims to hold. TLS 1.3 calls all encrypted ones application_data.
record_version: Says little: the hellos negotiate the version.
explicit_nonce: Sent in the clear, so that no two records are encrypted alike.
trailer: The MAC or tag, any padding, and in TLS 1.3 the true content type.
ECH_SECRET: The HPKE shared secret, which with the ECHConfig opens the inner hello.
ECH_CONFIG: The server's public ECH key and parameters, as the client used them.
CLIENT_RANDOM: The master secret, from which all keys of this handshake follow.
CLIENT_EARLY_TRAFFIC_SECRET: Protects the client's 0-RTT data.
CLIENT_HANDSHAKE_TRAFFIC_SECRET: Protects the client's handshake messages.
SERVER_HANDSHAKE_TRAFFIC_SECRET: Protects the server's handshake messages.
CLIENT_TRAFFIC_SECRET_0: Protects the client's data, until a KeyUpdate.
SERVER_TRAFFIC_SECRET_0: Protects the server's data, until a KeyUpdate.
"""

GLOSSARY = dict(line.split(": ", 1) for line in _TEXT.strip().splitlines())
