import pytest

from tlsreplay.conformance.peer import files_for


@pytest.fixture(scope="session")
def client_files():
    return files_for("client")


@pytest.fixture(scope="session")
def server_files():
    return files_for("server")
