"""SASL over TLS reaches both Kafka clients, and the password reaches nothing else."""

import json
import shutil
import subprocess

import pytest

from lakehouse_orchestration.sources.broker import start_broker
from lakehouse_orchestration.spark.servers import Server, free_port, listens

from lake import page, wait_for

SECRET = "correct-horse"
PASSWORD = f'{SECRET}"; \\ battery'


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the broker's certificate")
def test_sync_and_verify_over_sasl_ssl_show_the_password_nowhere(lake, servers, tmp_path, monkeypatch):
    broker, port, controller = Server("broker", tmp_path / "broker"), free_port(), f"127.0.0.1:{free_port()}"
    broker.folder.mkdir()
    make_certificate = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out "
        "ca.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(make_certificate.split(), cwd=broker.folder, check=True, capture_output=True)
    (broker.folder / "both.pem").write_text(
        "".join((broker.folder / name).read_text() for name in ("key.pem", "ca.pem"))
    )
    users = f"user_reader={json.dumps(PASSWORD)};".replace("\\", "\\\\")
    secured = {
        "listeners": f"SASL_SSL://127.0.0.1:{port},PLAINTEXT://127.0.0.1:{free_port()},CONTROLLER://{controller}",
        "listener.security.protocol.map": "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "controller.quorum.voters": f"1@{controller}",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f"org.apache.kafka.common.security.plain.PlainLoginModule required {users}"
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": "both.pem",
    }
    start_broker(broker, port, secured)
    try:
        wait_for(lambda: listens(port))
        login = {"security_protocol": "SASL_SSL", "sasl_username": "reader", "sasl_password": "${KAFKA_PASSWORD}"}
        monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
        lake.configure(
            kafka={"bootstrap_servers": f"127.0.0.1:{port}", "ssl_ca_location": str(broker.folder / "ca.pem"), **login}
        )
        lake.declare("t", {"id": "int"})
        lake.produce("t", [{"id": 1}])
        said = [lake.run("--debug", "sync"), lake.run("status", "--json")]
        assert lake.rows("t", "id") == [1]
        lake.assert_sound("t")
        monkeypatch.setenv("KAFKA_PASSWORD", f"{SECRET} but wrong")
        lake.configure(kafka=lake.settings["kafka"] | {"timeout": 2})
        said.append(lake.run("sync", expect=1))
        assert "authentication" in said[-1].stderr.lower()
    finally:
        broker.stop()
    application = json.loads(page(f"{servers[1]}/api/v1/applications"))[0]["id"]
    pages = [
        "connect/",
        "environment/",
        *(f"api/v1/applications/{application}/{part}" for part in ("sql?length=1000", "jobs", "stages")),
    ]
    assert [name for name in pages if SECRET in page(f"{servers[1]}/{name}")] == []
    assert not any(SECRET in each.stdout + each.stderr for each in said)
    assert [path for path in lake.root.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []
