"""The benchmark's yardstick for `serve`: Python's own ssl server."""

import socket
import ssl
import sys


def main() -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[1])
    context.num_tickets = 1
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        print(f"listening on 127.0.0.1:{listener.getsockname()[1]}", flush=True)
        while True:
            raw = listener.accept()[0]
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with context.wrap_socket(raw, server_side=True) as tls:
                tls.recv(1)
                tls.unwrap()


if __name__ == "__main__":
    main()
