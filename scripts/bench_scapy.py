"""The benchmark's scapy peer: its TLS layer dissects flows that it is handed with their secrets."""

import json
import logging
import sys
from importlib import import_module
from pathlib import Path


def main() -> None:
    logging.disable()
    tls = import_module("scapy.layers.tls.all")
    conversations = json.loads(Path(sys.argv[1]).read_text())
    decrypted = 0
    for conversation in conversations:
        session = tls.tlsSession()
        session.nss_keys = tls.parse_nss_keys(conversation["keylog"])
        finished = False
        try:
            for _, data in conversation["flows"]:
                record = tls.TLS(bytes.fromhex(data), tls_session=session)
                finished |= tls.TLSFinished in record
                session = record.tls_session.mirror()
        except Exception:
            continue
        decrypted += finished
    print(f"it decrypts a Finished in {decrypted}")


if __name__ == "__main__":
    main()
