"""Has Java trust the certificate authorities that this machine's other programs do."""

import hashlib
import ssl
import warnings
from pathlib import Path

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.storage.files import write_atomically


def trust_options(folder: Path, *more_bundles: str) -> list[str]:
    """Java reads no PEM file, so they are converted into `folder`."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

    bundles = list(filter(None, [ssl.get_default_verify_paths().cafile, *more_bundles]))
    if not bundles:
        return []
    try:
        pem = b"\n".join(Path(bundle).read_bytes() for bundle in bundles)
        store = folder / f"trusted-{hashlib.sha256(pem).hexdigest()[:12]}.p12"
        if not store.exists():
            with warnings.catch_warnings(action="ignore"):
                found = x509.load_pem_x509_certificates(pem)
            named = [pkcs12.PKCS12Certificate(each, str(number).encode()) for number, each in enumerate(found)]
            write_atomically(store, pkcs12.serialize_java_truststore(named, NoEncryption()))
    except (FileNotFoundError, ValueError) as error:
        raise UsageError(f"{' or '.join(bundles)} is not a PEM file of certificates: {error}") from None
    return [f"-Djavax.net.ssl.trustStore={store}"]
