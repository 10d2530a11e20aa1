"""A production's servers, real and on loopback. Those that pip does not have are installed from conda-forge."""

import contextlib
import os
import pathlib
import subprocess
import sys

import trino.dbapi

from chaos.conda import from_conda
from chaos.processes import running
from chaos.standalone import QUICK_JAVA
from lakehouse_orchestration.spark import s3a
from lakehouse_orchestration.spark.java import spark_home
from lakehouse_orchestration.spark.servers import free_port

from lake import wait_for
from outside_servers import JAVA


@contextlib.contextmanager
def moto(folder, *, with_tls=False):
    """The emulator of AWS. Yields the environment that points every client at it."""
    port, options, environment = free_port(), [], {}
    if with_tls:
        certificate = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
        made = [
            [*certificate, "-keyout", "ca.key", "-out", "ca.pem", "-subj", "/CN=authority"],
            [*certificate, "-keyout", "key.pem", "-out", "cert.pem", "-subj", "/CN=s3", "-CA", "ca.pem"],
        ]
        made[1] += [
            "-CAkey",
            "ca.key",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-addext",
            "basicConstraints=CA:FALSE",
        ]
        for command in made:
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
        options, environment = ["-c", "cert.pem", "-k", "key.pem"], {"AWS_CA_BUNDLE": str(folder / "ca.pem")}
    with running(
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port), *options], folder, "Running on"
    ):
        yield environment | {"AWS_ENDPOINT_URL": f"http{'s' if with_tls else ''}://127.0.0.1:{port}"}


def _write_properties(path, properties):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))


def _subfolder(folder, name):
    (folder / name).mkdir()
    return folder / name


@contextlib.contextmanager
def metastore(folder, s3_settings):
    folder, port = _subfolder(folder, "metastore"), free_port()
    settings = {
        "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
        "datanucleus.schema.autoCreateAll": "true",
        "hive.metastore.schema.verification": "false",
        "hive.metastore.disallow.incompatible.col.type.changes": "true",
        "hive.metastore.warehouse.dir": folder.as_uri(),
        **{key.removeprefix("spark.hadoop."): value for key, value in s3a.spark_settings(s3_settings).items()},
    }
    listed = "".join(
        f"<property><name>{key}</name><value>{value}</value></property>" for key, value in settings.items()
    )
    (folder / "hive-site.xml").write_text(f"<configuration>{listed}</configuration>")
    _write_properties(folder / "log4j2.properties", {"rootLogger.level": "warn"})
    jars = ":".join([".", f"{spark_home()}/jars/*", *map(str, s3a.jars())])
    source = pathlib.Path(__file__).with_name("LoopbackMetastore.java")
    command = [*JAVA, "-Dlog4j.configurationFile=log4j2.properties", "-cp", jars, source, str(port)]
    with running(command, folder, "The metastore is listening"):
        yield f"thrift://127.0.0.1:{port}"


@contextlib.contextmanager
def trino_server(folder, metastore_uri, rules):
    """Yields a function that runs a query as a user. The catalog `delta` has the `rules`, and `open` has none."""
    folder, port, prefix = _subfolder(folder, "trino"), free_port(), from_conda("trino-server=434")
    home = prefix / "opt" / "trino-server"
    _subfolder(folder, "plugins").joinpath("delta-lake").symlink_to(home / "plugin" / "delta-lake")
    delta = {
        "connector.name": "delta_lake",
        "hive.metastore.uri": metastore_uri,
        "hive.s3.endpoint": os.environ["AWS_ENDPOINT_URL"],
        "hive.s3.region": os.environ["AWS_REGION"],
        "hive.s3.path-style-access": "true",
        "hive.s3.aws-access-key": os.environ["AWS_ACCESS_KEY_ID"],
        "hive.s3.aws-secret-key": os.environ["AWS_SECRET_ACCESS_KEY"],
    }
    _write_properties(folder / "etc/catalog/open.properties", delta)
    _write_properties(
        folder / "etc/catalog/delta.properties", delta | {"delta.security": "FILE", "security.config-file": rules}
    )
    node = {"node.environment": "test", "node.bind-ip": "127.0.0.1", "node.internal-address": "127.0.0.1"}
    server = {"http-server.http.port": port, "discovery.uri": f"http://127.0.0.1:{port}", "plugin.dir": "plugins"}
    _write_properties(folder / "etc/config.properties", node | server | {"query.max-memory-per-node": "512MB"})
    command = [prefix / "bin" / "java", "-Xmx1500m", "-XX:+UseG1GC", QUICK_JAVA, "-Djdk.attach.allowAttachSelf=true"]
    command += ["-Duser.timezone=UTC", "-Dconfig=etc/config.properties", "-cp", f"{home}/lib/*"]

    def query(text, user="anyone", catalog="open"):
        with trino.dbapi.connect("127.0.0.1", port, user=user, catalog=catalog, timezone="UTC") as connection:
            return [tuple(row) for row in connection.cursor().execute(text).fetchall()]

    with running([*command, "io.trino.server.TrinoServer"], folder, "SERVER STARTED"):
        wait_for(lambda: query("SELECT node_id FROM system.runtime.nodes WHERE state = 'active'"))
        yield query
