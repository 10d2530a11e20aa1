"""A mirror's own connection and its connector both check the database's certificate."""

import contextlib
import os
import pathlib
import shutil
import subprocess
import tempfile

import pytest

from databases import MariaDb, Postgres

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def certificates():
    """`server.pem` is for localhost, and signed by `ca.pem`. `other.pem` is another authority."""
    with tempfile.TemporaryDirectory() as folder:
        for options in (
            "-keyout ca.key -out ca.pem -subj /CN=authority",
            "-keyout other.key -out other.pem -subj /CN=other",
            "-keyout server.key -out server.pem -subj /CN=database -CA ca.pem -CAkey ca.key "
            "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
        ):
            command = f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 {options}".split()
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
        for path in (folder, f"{folder}/server.key") if os.geteuid() == 0 else ():
            shutil.chown(path, "postgres")
        yield pathlib.Path(folder)


@contextlib.contextmanager
def requiring_tls(kind, folder):
    if kind is Postgres:
        options = ["--ssl=on", f"--ssl_cert_file={folder}/server.pem", f"--ssl_key_file={folder}/server.key"]
        grant = "ALTER ROLE reader SUPERUSER"
    else:
        options = [f"--ssl-cert={folder}/server.pem", f"--ssl-key={folder}/server.key"]
        grant = "GRANT ALL ON *.* TO reader REQUIRE SSL"
    with kind(*options) as server:
        server.run(grant, "CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
        yield server


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Postgres, "sslmode=verify-full&sslrootcert=system"),
        (Postgres, "sslmode=verify-full&sslrootcert=ca.pem"),
        (MariaDb, "sslmode=require&sslrootcert=ca.pem"),
    ],
)
def test_the_connector_trusts_the_authority_that_the_url_names(lake, certificates, monkeypatch, kind, options):
    shutil.copy(certificates / "ca.pem", lake.root)
    if "system" in options:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))
    else:
        monkeypatch.chdir(lake.root)
    with requiring_tls(kind, certificates) as server, contextlib.ExitStack() as stack:
        stack.callback(lake.run, "down")
        monkeypatch.setenv("SHOP_URL", url := f"{server.url().replace('127.0.0.1', 'localhost')}?{options}")
        lake.run("mirror", url, "--name", name := f"m{lake.topic('')[:-1]}")
        monkeypatch.chdir(certificates.parent)
        server.run("INSERT INTO t VALUES (2)")
        lake.run("sync")
        assert lake.rows("t", "id") == [1, 2]

        # Only the connector is now told to expect another authority.
        if kind is MariaDb:
            from lakehouse_orchestration.sources.databases.tls import java_truststore

            other = {"database.ssl.truststore": str(java_truststore(certificates / "other.pem", lake.root))}
            mirror = lake.project.settings.mirrors[name]
            connector = {"name": mirror.connector.name, "settings": other}
            lake.configure(mirrors={name: {"topics": mirror.topics, "database": url, "connector": connector}})
            assert "refused the connector" in lake.run("sync", expect=1).stderr


def test_mysql_refuses_a_certificate_of_another_authority_or_for_another_host(lake, certificates):
    def said(options, host="localhost"):
        url = f"{server.url().replace('127.0.0.1', host)}?{options}"
        lake.configure(mirrors={"shop": {"topics": "shop.*", "database": url, "connector": {"name": "shop"}}})
        return lake.run("status").stdout

    with requiring_tls(MariaDb, certificates) as server:
        ca, other = certificates / "ca.pem", certificates / "other.pem"
        assert "certificate verify failed" in said("sslmode=require") and "sslrootcert=FILE" in said("sslmode=require")
        assert "certificate verify failed" in said(f"sslmode=verify-ca&sslrootcert={other}")
        assert "mismatch" in said(f"sslrootcert={ca}", "127.0.0.1")
        assert "needs sslrootcert=FILE" in said("sslmode=verify-ca")
        assert "there is no file" in said("sslrootcert=missing.pem")
        assert "one of verify-full" in said("sslmode=verify_identity")
        for options in (f"sslmode=verify-ca&sslrootcert={ca}", "sslmode=skip-verify"):
            assert "cannot be reached" not in said(options, "127.0.0.1")
