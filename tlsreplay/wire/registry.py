"""Names for TLS's numbers. Every registry is open: an unknown number is kept, and shown as one."""

import os

SSL3, TLS10, TLS11, TLS12, TLS13 = range(0x0300, 0x0305)
CHANGE_CIPHER_SPEC, ALERT, HANDSHAKE, APPLICATION_DATA, HEARTBEAT = range(20, 25)
SSL2 = 0x0002  # stands as the version of a record in SSLv2's format, which has none
MAX_PLAINTEXT = 1 << 14
MIN_RECORD_LIMIT = 64  # the least that record_size_limit can ask for
WARNING, FATAL = 1, 2
PSK_KE, PSK_DHE_KE = 0, 1
DEFLATE = 1
X509, OPENPGP, RAW_PUBLIC_KEY = 0, 1, 2
EMPTY_RENEGOTIATION_INFO_SCSV, FALLBACK_SCSV = 0x00FF, 0x5600
ACK = 26
_DTLS_CODES = {TLS11: 0xFEFF, TLS12: 0xFEFD, TLS13: 0xFEFC}
_DTLS_CODES |= {code: version for version, code in _DTLS_CODES.items()}


class DtlsVersion(int):
    """A version in a DTLS message. It equals the TLS version that it is based on.

    DTLS's own codes descend, and this lets every rule compare versions in one way. Only the name
    and the encoding differ. TLS's codes change places with DTLS's, so that no code is lost.
    """

    @classmethod
    def from_code(cls, code: int) -> "DtlsVersion":
        return cls(_DTLS_CODES.get(code, code))

    def to_bytes(self, *args: object, **kwargs: object) -> bytes:
        return code_of(self).to_bytes(2)


def code_of(number: int) -> int:
    """A number as it is on the wire."""
    return _DTLS_CODES.get(number, int(number)) if type(number) is DtlsVersion else number


def is_grease(code: int) -> bool:
    """RFC 8701 §2."""
    return code & 0x0F0F == 0x0A0A and code >> 8 == code & 0xFF


class Registry:
    """Built from `code name` pairs; `digits` is how many hex digits an unknown code shows."""

    def __init__(self, pairs: str, digits: int = 2) -> None:
        words = pairs.split()
        self.names = {
            int(code, 0): name for code, name in zip(words[::2], words[1::2], strict=True)
        }
        self.codes = {name: code for code, name in self.names.items()}
        self._digits = digits

    def name(self, code: int) -> str:
        code = code_of(code)
        if code in self.names:
            return self.names[code]
        number = f"0x{code:0{self._digits}x}"
        return f"GREASE({number})" if is_grease(code) else number

    def code(self, name: str) -> int:
        """The inverse of `name`."""
        return (
            self.codes[name]
            if name in self.codes
            else int(name.removeprefix("GREASE(").rstrip(")"), 16)
        )

    def listed(self, codes: "tuple[int, ...] | list[int]", most: int = 12) -> str:
        names = ", ".join(self.name(code) for code in codes[:most]) or "none"
        return names if len(codes) <= most else f"{names} and {len(codes) - most} more"

    def __getitem__(self, name: str) -> int:
        return self.codes[name]


with open(os.path.join(os.path.dirname(__file__), "cipher_suites.txt"), encoding="ascii") as _file:
    _SUITE_ROWS = [line.split() for line in _file if not line.startswith("#")]

CIPHER_SUITES = Registry(" ".join(f"0x{row[0]} {row[1]}" for row in _SUITE_ROWS), 4)
OPENSSL_SUITE_NAMES = {row[-1]: int(row[0], 16) for row in _SUITE_ROWS}

VERSIONS = Registry(
    """
    0x0002 SSLv2  0x0300 SSLv3  0x0301 TLSv1.0  0x0302 TLSv1.1  0x0303 TLSv1.2  0x0304 TLSv1.3
    0xfeff DTLSv1.0  0xfefd DTLSv1.2  0xfefc DTLSv1.3
    """,
    4,
)
QUIC_V1, QUIC_V2 = 0x00000001, 0x6B3343CF
QUIC_VERSIONS = Registry(f"{QUIC_V1} QUICv1  {QUIC_V2} QUICv2", 8)
CONTENT_TYPES = Registry(
    "20 change_cipher_spec  21 alert  22 handshake  23 application_data  24 heartbeat"
)
DTLS_CONTENT_TYPES = Registry("""
    20 change_cipher_spec  21 alert  22 handshake  23 application_data  24 heartbeat
    25 tls12_cid  26 ack
""")
HANDSHAKE_TYPES = Registry("""
    0 HelloRequest  1 ClientHello  2 ServerHello  4 NewSessionTicket  5 EndOfEarlyData
    8 EncryptedExtensions  11 Certificate  12 ServerKeyExchange  13 CertificateRequest
    14 ServerHelloDone  15 CertificateVerify  16 ClientKeyExchange  20 Finished
    22 CertificateStatus  24 KeyUpdate  25 CompressedCertificate  67 NextProtocol
    3 HelloVerifyRequest  9 RequestConnectionId  10 NewConnectionId
""")
# The two forms of the hello that ECH encrypts, which are no types of their own.
HANDSHAKE_TYPES.codes |= {"ClientHelloInner": 1, "EncodedClientHelloInner": 1}
ALERT_LEVELS = Registry("1 warning  2 fatal")
ALERTS = Registry("""
    0 close_notify  10 unexpected_message  20 bad_record_mac  21 decryption_failed
    22 record_overflow  30 decompression_failure  40 handshake_failure  41 no_certificate
    42 bad_certificate  43 unsupported_certificate  44 certificate_revoked  45 certificate_expired
    46 certificate_unknown  47 illegal_parameter  48 unknown_ca  49 access_denied  50 decode_error
    51 decrypt_error  60 export_restriction  70 protocol_version  71 insufficient_security
    80 internal_error  86 inappropriate_fallback  90 user_canceled  100 no_renegotiation
    109 missing_extension  110 unsupported_extension  111 certificate_unobtainable
    112 unrecognized_name  113 bad_certificate_status_response  114 bad_certificate_hash_value
    115 unknown_psk_identity  116 certificate_required  117 general_error
    120 no_application_protocol  121 ech_required
""")
EXTENSIONS = Registry(
    """
    0 server_name  1 max_fragment_length  2 client_certificate_url  3 trusted_ca_keys
    4 truncated_hmac  5 status_request  6 user_mapping  9 cert_type  10 supported_groups
    11 ec_point_formats  12 srp  13 signature_algorithms  14 use_srtp  15 heartbeat
    16 application_layer_protocol_negotiation  17 status_request_v2
    18 signed_certificate_timestamp  19 client_certificate_type  20 server_certificate_type
    21 padding  22 encrypt_then_mac  23 extended_master_secret  24 token_binding  25 cached_info
    27 compress_certificate  28 record_size_limit  34 delegated_credential  35 session_ticket
    39 supported_ekt_ciphers
    41 pre_shared_key  42 early_data  43 supported_versions  44 cookie  45 psk_key_exchange_modes
    47 certificate_authorities  48 oid_filters  49 post_handshake_auth
    50 signature_algorithms_cert  51 key_share  52 transparency_info  54 connection_id
    55 external_id_hash  56 external_session_id  57 quic_transport_parameters  58 ticket_request
    13172 next_protocol_negotiation  17513 application_settings_old  17613 application_settings
    30032 channel_id  0xfd00 ech_outer_extensions  0xfe0d encrypted_client_hello
    0xff01 renegotiation_info
    """,
    4,
)
# Where each extension may stand, in the abbreviations of RFC 8446 §4.2. SH12 is a ServerHello
# before TLS 1.3, where real servers send supported_groups too. Any other may stand anywhere.
_PLACES = {
    "CH": "padding psk_key_exchange_modes post_handshake_auth",
    "CH SH12": """
        client_certificate_url trusted_ca_keys truncated_hmac user_mapping ec_point_formats srp
        status_request_v2 encrypt_then_mac extended_master_secret session_ticket
        next_protocol_negotiation renegotiation_info cert_type
    """,
    "CH SH12 EE": """
        max_fragment_length supported_groups use_srtp heartbeat record_size_limit
        application_layer_protocol_negotiation client_certificate_type server_certificate_type
        cached_info supported_ekt_ciphers external_id_hash external_session_id
    """,
    "CH SH12 EE CR": "server_name",
    "CH SH12 CR CT": "status_request signed_certificate_timestamp transparency_info",
    "CH CR": """
        signature_algorithms signature_algorithms_cert certificate_authorities compress_certificate
    """,
    "CH CR CT": "delegated_credential",
    "CH EE": "quic_transport_parameters ticket_request",
    "CH EE NST": "early_data",
    "CH SH": "pre_shared_key",
    "CH SH HRR": "key_share supported_versions",
    "CH SH SH12": "connection_id",
    "CH HRR": "cookie",
    "CH HRR EE": "encrypted_client_hello",
    "CR": "oid_filters",
    "EncodedClientHelloInner": "ech_outer_extensions",
}
EXTENSION_PLACES = {
    EXTENSIONS[name]: places.split() for places, names in _PLACES.items() for name in names.split()
}
GROUPS = Registry(
    """
    19 secp192r1  21 secp224r1  22 secp256k1  23 secp256r1  24 secp384r1  25 secp521r1
    26 brainpoolP256r1  27 brainpoolP384r1  28 brainpoolP512r1  29 x25519  30 x448
    31 brainpoolP256r1tls13  32 brainpoolP384r1tls13  33 brainpoolP512r1tls13
    256 ffdhe2048  257 ffdhe3072  258 ffdhe4096  259 ffdhe6144  260 ffdhe8192
    512 MLKEM512  513 MLKEM768  514 MLKEM1024  4587 SecP256r1MLKEM768  4588 X25519MLKEM768
    4589 SecP384r1MLKEM1024  25497 X25519Kyber768Draft00
    """,
    4,
)
SIGNATURE_SCHEMES = Registry(
    """
    0x0101 rsa_pkcs1_md5  0x0201 rsa_pkcs1_sha1  0x0301 rsa_pkcs1_sha224  0x0401 rsa_pkcs1_sha256
    0x0501 rsa_pkcs1_sha384  0x0601 rsa_pkcs1_sha512
    0x0202 dsa_sha1  0x0302 dsa_sha224  0x0402 dsa_sha256  0x0502 dsa_sha384  0x0602 dsa_sha512
    0x0203 ecdsa_sha1  0x0303 ecdsa_sha224  0x0403 ecdsa_secp256r1_sha256
    0x0503 ecdsa_secp384r1_sha384  0x0603 ecdsa_secp521r1_sha512
    0x0804 rsa_pss_rsae_sha256  0x0805 rsa_pss_rsae_sha384  0x0806 rsa_pss_rsae_sha512
    0x0807 ed25519  0x0808 ed448
    0x0809 rsa_pss_pss_sha256  0x080a rsa_pss_pss_sha384  0x080b rsa_pss_pss_sha512
    0x081a ecdsa_brainpoolP256r1tls13_sha256  0x081b ecdsa_brainpoolP384r1tls13_sha384
    0x081c ecdsa_brainpoolP512r1tls13_sha512  0x0904 mldsa44  0x0905 mldsa65  0x0906 mldsa87
    0x0420 rsa_pkcs1_sha256_legacy  0x0520 rsa_pkcs1_sha384_legacy  0x0620 rsa_pkcs1_sha512_legacy
    """,
    4,
)
COMPRESSION_METHODS = Registry("0 null  1 DEFLATE")
CERTIFICATE_COMPRESSION = Registry("1 zlib  2 brotli  3 zstd", 4)
CLIENT_CERTIFICATE_TYPES = Registry("""
    1 rsa_sign  2 dss_sign  3 rsa_fixed_dh  4 dss_fixed_dh
    64 ecdsa_sign  65 rsa_fixed_ecdh  66 ecdsa_fixed_ecdh
""")
CERTIFICATE_TYPES = Registry("0 X509  1 OpenPGP  2 RawPublicKey  3 1609Dot2")
CURVE_TYPES = Registry("1 explicit_prime  2 explicit_char2  3 named_curve")
POINT_FORMATS = Registry("0 uncompressed  1 ansiX962_compressed_prime  2 ansiX962_compressed_char2")
PSK_MODES = Registry("0 psk_ke  1 psk_dhe_ke")
NAME_TYPES = Registry("0 host_name")
STATUS_TYPES = Registry("1 ocsp  2 ocsp_multi")
SRTP_PROFILES = Registry(
    """
    1 SRTP_AES128_CM_HMAC_SHA1_80  2 SRTP_AES128_CM_HMAC_SHA1_32  5 SRTP_NULL_HMAC_SHA1_80
    6 SRTP_NULL_HMAC_SHA1_32  7 SRTP_AEAD_AES_128_GCM  8 SRTP_AEAD_AES_256_GCM
    """,
    4,
)
CONNECTION_ID_USAGES = Registry("0 cid_immediate  1 cid_spare")
HPKE_KEMS = Registry(
    """
    16 P-256  17 P-384  18 P-521  32 X25519  33 X448  65 ML-KEM-768  66 ML-KEM-1024
    80 MLKEM768-P256  81 MLKEM1024-P384  0x647a MLKEM768-X25519
    """,
    4,
)
HPKE_KDFS = Registry("1 HKDF-SHA256  2 HKDF-SHA384  3 HKDF-SHA512  16 SHAKE128  17 SHAKE256", 4)
HPKE_AEADS = Registry("1 AES-128-GCM  2 AES-256-GCM  3 ChaCha20Poly1305", 4)
KEY_UPDATE_REQUESTS = Registry("0 update_not_requested  1 update_requested")
