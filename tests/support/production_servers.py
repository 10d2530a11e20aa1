"""A production's servers, real and on loopback. Those that pip does not have are installed from conda-forge."""

import contextlib
import os
import pathlib
import shutil
import subprocess
import sys

import trino.dbapi

from chaos.conda import from_conda
from lakehouse_orchestration.spark import s3a
from lakehouse_orchestration.spark.java import cache_folder, spark_home
from lakehouse_orchestration.spark.servers import free_port, listens

from lake import COMMAND, wait_for
from outside_servers import JAVA, running

QUICK_JAVA = "-XX:TieredStopAtLevel=1"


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


def _hiding(folders, command):
    """In a mount namespace in which `folders` are empty, where this user may make one."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode:
        return command
    script = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; exec "$@"'
    return ["unshare", "-m", "sh", "-c", script, "sh", *folders, "--", *command]


@contextlib.contextmanager
def cluster(folder, project, port):
    """A master, two workers and `lakehouse engine`. None sees the project, nor the workers the driver's files."""
    master, driver = f"spark://127.0.0.1:{free_port()}", _subfolder(folder, "driver")
    shutil.copy(project / "lakehouse.yaml", driver)
    daemon = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_DAEMON_MEMORY": "300m", "SPARK_HOME": str(spark_home())}
    daemon["SPARK_DAEMON_JAVA_OPTS"] = f"-Dspark.master.rest.enabled=false {QUICK_JAVA}"

    def spark_class(name, own_port):
        command = ["bash", spark_home() / "bin" / "spark-class", f"org.apache.spark.deploy.{name}"]
        return [*command, "--host", "127.0.0.1", "--port", str(own_port), "--webui-port", str(free_port())]

    with contextlib.ExitStack() as servers:
        command = spark_class("master.Master", master.rpartition(":")[2])
        servers.enter_context(running(command, _subfolder(folder, "master"), "ALIVE", **daemon))
        for name in ("worker1", "worker2"):
            own = _subfolder(folder, name)
            command = [*spark_class("worker.Worker", free_port()), "-c", "1", "-m", "2g", "-d", own, master]
            hidden = _hiding([project, driver, cache_folder()], command)
            servers.enter_context(running(hidden, own, "Successfully registered", **daemon))
        command = _hiding([project], [*COMMAND, "engine", "--master", master, "--port", str(port)])
        servers.enter_context(running(command, driver, "Starting Spark Connect"))
        wait_for(lambda: listens(port))
        yield
