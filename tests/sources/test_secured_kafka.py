"""Kafka behind a password or bearer tokens. A secret reaches the broker and nothing else."""

import base64
import contextlib
import json
import shutil
import subprocess
import threading
import time
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from lakehouse_orchestration.ingest.stream import stream
from lakehouse_orchestration.sources.broker import start_broker
from lakehouse_orchestration.sources.connect_worker import ensure_worker
from lakehouse_orchestration.sources.kafka_settings import client_config
from lakehouse_orchestration.spark.servers import Server, free_port, listens

from http_stub import QuietHandler, listening
from lake import page, wait_for

SECRET = "correct-horse"
PASSWORD = f'{SECRET}"; \\ battery'


def start_secured(broker, port, controller, more=()):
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
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": "ca.pem",
    }
    start_broker(broker, port, secured | dict(more))


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the broker's certificate")
def test_sync_and_verify_over_sasl_ssl_show_the_password_nowhere(lake, servers, tmp_path, monkeypatch):
    broker, port, controller = Server("broker", tmp_path / "broker"), free_port(), f"127.0.0.1:{free_port()}"
    start_secured(broker, port, controller)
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


TOKEN_SECONDS = 4


SIGNING_KEY = rsa.generate_private_key(65537, 2048)


def encoded(content):
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


def new_token(issued):
    issued.append(now := time.time())
    claims = {"sub": "reader", "aud": "kafka", "iss": "test", "iat": int(now), "exp": int(now) + TOKEN_SECONDS}
    signed = ".".join(encoded(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "a"}, claims))
    return f"{signed}.{encoded(SIGNING_KEY.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"


@contextlib.contextmanager
def identity_provider(issued):
    class Endpoint(QuietHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            is_known = (
                self.headers["Authorization"] == "Basic " + base64.b64encode(f"reader:{SECRET}".encode()).decode()
            )
            self.send_response(200 if is_known else 401)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": new_token(issued)} if is_known else {}).encode())

    with listening(Endpoint) as url:
        yield f"{url}/token"


@pytest.fixture(scope="module")
def token_broker(tmp_path_factory):
    """The port that needs a token, and one that needs none."""
    broker = Server("broker", tmp_path_factory.mktemp("broker"))
    port, plain, controller = free_port(), free_port(), f"127.0.0.1:{free_port()}"
    package, keys = "org.apache.kafka.common.security.oauthbearer", broker.folder / "keys.json"
    modulus = encoded(SIGNING_KEY.public_key().public_numbers().n.to_bytes(256))
    keys.write_text(json.dumps({"keys": [{"kty": "RSA", "kid": "a", "e": "AQAB", "n": modulus}]}))
    secured = {
        "listeners": f"SASL_PLAINTEXT://127.0.0.1:{port},PLAINTEXT://127.0.0.1:{plain},CONTROLLER://{controller}",
        "listener.security.protocol.map": "SASL_PLAINTEXT:SASL_PLAINTEXT,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "controller.quorum.voters": f"1@{controller}",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": f"{package}.OAuthBearerLoginModule required;",
        "listener.name.sasl_plaintext.oauthbearer.sasl.server.callback.handler.class": (
            f"{package}.OAuthBearerValidatorCallbackHandler"
        ),
        "sasl.oauthbearer.jwks.endpoint.url": keys.as_uri(),
        "sasl.oauthbearer.expected.audience": "kafka",
        "sasl.oauthbearer.expected.issuer": "test",
        "sasl.oauthbearer.clock.skew.seconds": 0,
        # With this, a connection is closed once its token has expired.
        "connections.max.reauth.ms": 60_000,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys.as_uri()}")
        start_broker(broker, port, secured)
    broker.wait_until(lambda: listens(port))
    yield port, plain
    broker.stop()


@pytest.mark.slow
@pytest.mark.xdist_group("tokens")
@pytest.mark.parametrize("kind", ["oauth", "iam"])
def test_a_stream_outlives_its_tokens(lake, token_broker, monkeypatch, kind):
    issued, failures, stopping = [], [], threading.Event()
    lake.configure(kafka={"bootstrap_servers": f"127.0.0.1:{token_broker[1]}"})
    lake.declare("t", {"id": "int"})
    producer = lake.producer()
    # Only AWS can check a real signature.
    signed = lambda _: (new_token(issued), (int(time.time()) + TOKEN_SECONDS) * 1000)  # noqa: E731
    monkeypatch.setattr(MSKAuthTokenProvider, "generate_auth_token", signed)
    with identity_provider(issued) as url:
        oauth = {"oauth": {"token_url": url, "client_id": "reader", "client_secret": SECRET}}
        login = oauth if kind == "oauth" else {"sasl_mechanism": "AWS_MSK_IAM"}
        lake.configure(
            kafka={"bootstrap_servers": f"127.0.0.1:{token_broker[0]}", "security_protocol": "SASL_PLAINTEXT", **login}
        )
        arguments = (lake.project, None, stopping, lambda _, __, synced: failures.extend(synced.errors))
        (thread := threading.Thread(target=stream, args=arguments)).start()
        try:
            for number in range(1, 4):
                lake.produce("t", [{"id": number}], producer)
                wait_for(lambda: failures or lake.store("t").progress.records == number, 40)  # noqa: B023
                time.sleep(TOKEN_SECONDS + 1 if number < 3 else 0)
        finally:
            stopping.set()
            thread.join()
    assert failures == [] and max(issued) - min(issued) > TOKEN_SECONDS


def test_an_iam_token_is_a_request_signed_for_the_brokers_region(lake):
    address = "b-1.shop.abc.c2.kafka.eu-west-3.amazonaws.com:9098"
    lake.configure(
        kafka={"bootstrap_servers": address, "security_protocol": "SASL_SSL", "sasl_mechanism": "AWS_MSK_IAM"}
    )
    token, expires = client_config(lake.project)["oauth_cb"](None)
    request = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    query = parse_qs(request.query)
    assert (request.hostname, query["Action"]) == ("kafka.eu-west-3.amazonaws.com", ["kafka-cluster:Connect"])
    assert query["X-Amz-Credential"][0].startswith("test/") and 0 < expires - time.time() <= 900


@pytest.mark.services
@pytest.mark.xdist_group("tokens")
def test_the_embedded_connect_logs_in_with_a_token(lake, token_broker):
    with identity_provider(issued := []) as url:
        oauth = {"token_url": url, "client_id": "reader", "client_secret": SECRET}
        address = f"127.0.0.1:{token_broker[0]}"
        lake.configure(kafka={"bootstrap_servers": address, "security_protocol": "SASL_PLAINTEXT", "oauth": oauth})
        try:
            cluster = httpx.get(ensure_worker(lake.project, "m", {}), trust_env=False).json()["kafka_cluster_id"]
        finally:
            lake.run("down")
        assert issued and cluster == lake.admin.list_topics(timeout=20).cluster_id
    assert [path for path in lake.project.runtime.rglob("*") if path.is_file() and SECRET in path.read_text()] == []


@pytest.mark.services
def test_both_clients_connect_with_a_pkcs1_key_and_a_password(lake, tmp_path):
    broker, port, controller = Server("broker", tmp_path / "broker"), free_port(), f"127.0.0.1:{free_port()}"
    start_secured(broker, port, controller, {"listener.name.sasl_ssl.ssl.client.auth": "required"})
    try:
        as_pkcs1 = "openssl rsa -in key.pem -traditional -out old.pem"
        subprocess.run(as_pkcs1.split(), cwd=broker.folder, check=True)
        assert "BEGIN RSA PRIVATE KEY" in (broker.folder / "old.pem").read_text()
        files = {"ssl_ca_location": "ca.pem", "ssl_certificate_location": "ca.pem", "ssl_key_location": "old.pem"}
        login = {"security_protocol": "SASL_SSL", "sasl_username": "reader", "sasl_password": PASSWORD}
        login |= {key: str(broker.folder / name) for key, name in files.items()}
        lake.configure(kafka={"bootstrap_servers": f"127.0.0.1:{port}", **login})
        cluster = httpx.get(ensure_worker(lake.project, "m", {}), trust_env=False).json()["kafka_cluster_id"]
        assert cluster == lake.admin.list_topics(timeout=20).cluster_id
    finally:
        lake.run("down")
        broker.stop()
