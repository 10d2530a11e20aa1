"""The certificate authorities that a database's URL names, for Python's drivers and for the connector."""

from __future__ import annotations

import hashlib
import ssl
from pathlib import Path

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.storage.files import write_atomically

SYSTEM = "system"
# Java asks for one, though the store holds only public certificates.
TRUSTSTORE_PASSWORD = "changeit"


def tls_file(project_root: Path, option: str, declared: str) -> Path:
    """A relative path starts at the project, since each process has another working folder."""
    if (option, declared) != ("sslrootcert", SYSTEM):
        path = project_root / Path(declared).expanduser()
    elif system_file := ssl.get_default_verify_paths().cafile:
        path = Path(system_file).absolute()
    else:
        raise UsageError("This machine has no file of certificate authorities. Name one with ?sslrootcert=FILE.")
    if not path.is_file():
        raise UsageError(f"{option} in the database's URL: there is no file {path}. Correct the path.")
    return path


def java_truststore(authorities: Path, folder: Path) -> Path:
    """Named by its content, so that new authorities change the connector's configuration, which restarts it."""
    from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12
    from cryptography.x509 import load_pem_x509_certificates

    pem = authorities.read_bytes()
    path = folder / f"authorities-{hashlib.sha256(pem).hexdigest()[:12]}.p12"
    if not path.exists():
        certificates = [
            pkcs12.PKCS12Certificate(certificate, str(number).encode())
            for number, certificate in enumerate(load_pem_x509_certificates(pem))
        ]
        encryption = BestAvailableEncryption(TRUSTSTORE_PASSWORD.encode())
        write_atomically(path, pkcs12.serialize_java_truststore(certificates, encryption))
    return path
