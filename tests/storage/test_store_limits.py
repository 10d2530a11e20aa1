"""The limits of S3 and of Google's store, played by a stub."""

import contextlib
import hashlib
import re
import time

import obstore.store
import pytest

from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.config.production import S3Settings
from lakehouse_orchestration.storage import bucket
from lakehouse_orchestration.storage.files import write_atomically, write_new
from lakehouse_orchestration.storage.leases import Lease
from lakehouse_orchestration.storage.object_path import ObjectPath

from http_stub import QuietHandler, listening


@contextlib.contextmanager
def stub(refusal):
    """`refusal` gives a write's status and code, or None to let it pass. Yields the URL and the objects."""
    objects, parts = {}, {}

    def tag(path):
        return hashlib.sha1(objects[path]).hexdigest() if path in objects else None

    class Handler(QuietHandler):
        def answer(self, status, body=b""):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Last-Modified", self.date_time_string())
            self.send_header("ETag", tag(self.path) or "part")
            self.end_headers()
            if body and self.command != "HEAD":
                self.wfile.write(body)

        def do_GET(self):
            self.answer(200 if self.path in objects else 404, objects.get(self.path, b""))

        def do_HEAD(self):
            self.do_GET()

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
            if keys := re.findall("<Key>(.*?)</Key>", body):
                del objects[f"/b/{keys[0]}"]
                self.answer(200, f"<DeleteResult><Deleted><Key>{keys[0]}</Key></Deleted></DeleteResult>".encode())
                return
            if "uploadId" in self.path:
                objects[self.path.partition("?")[0]] = b"".join(parts[path] for path in sorted(parts))
            self.answer(200, b"<Result><UploadId>1</UploadId><ETag>whole</ETag></Result>")

        def do_PUT(self):
            content = self.rfile.read(int(self.headers["Content-Length"]))
            expected = "0" if self.headers["If-None-Match"] else self.headers["If-Match"]
            if expected not in (None, tag(self.path) or "0"):
                self.answer(412)
            elif refused := refusal(self.path, content):
                self.answer(refused[0], f"<Error><Code>{refused[1]}</Code></Error>".encode())
            else:
                (parts if "partNumber" in self.path else objects)[self.path] = content
                self.answer(200)

    with listening(Handler) as url:
        yield url, objects


def on_s3(url):
    return ObjectPath.of("s3://b/k", S3Settings(endpoint=url))


def refusing(count, status, code):
    answers = iter([(status, code)] * count)
    return lambda *_: next(answers, None)


def test_a_write_outlasts_slow_down(monkeypatch):
    monkeypatch.setattr(bucket, "_LONGEST_PAUSE_SECONDS", 0.11, raising=False)
    with stub(refusing(12, 503, "SlowDown")) as (url, objects):
        on_s3(url).write_bytes(b"rows")
    assert objects == {"/b/k": b"rows"}


def test_a_conditional_write_is_tried_again_after_a_conflict():
    with stub(refusing(2, 409, "ConditionalRequestConflict")) as (url, objects):
        assert write_new(on_s3(url), b"first")
        assert not write_new(on_s3(url), b"second")
    assert objects == {"/b/k": b"first"}


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [(503, "SlowDown", "is limiting the rate"), (409, "ConditionalRequestConflict", "ConditionalRequestConflict")],
)
def test_a_refusal_that_lasts_is_named(monkeypatch, status, code, cause):
    monkeypatch.setattr(bucket, "_RETRY_SECONDS", 0.3)
    with stub(lambda *_: (status, code)) as (url, _), pytest.raises(Unavailable, match=f"{cause}.*Nothing is lost"):
        write_new(on_s3(url), b"rows")


def test_a_large_upload_has_more_time(monkeypatch):
    monkeypatch.setenv("AWS_TIMEOUT", "1s")
    monkeypatch.setattr(bucket, "_REQUEST_SECONDS", 1, raising=False)
    monkeypatch.setattr(bucket, "_RETRY_SECONDS", 0.01)
    with stub(lambda *_: time.sleep(1.5)) as (url, objects):
        on_s3(url).write_bytes(content := bytes(32 << 20))
        assert objects == {"/b/k": content}
        with pytest.raises(Unavailable):
            on_s3(url).write_bytes(b"small")


def test_an_object_too_large_for_one_request_goes_in_parts(monkeypatch):
    monkeypatch.setattr(bucket, "_MAX_WHOLE_BYTES", 10, raising=False)
    monkeypatch.setattr(bucket, "_PART_BYTES", 10, raising=False)
    with stub(lambda _, content: (400, "EntityTooLarge") if len(content) > 10 else None) as (url, objects):
        on_s3(url).write_bytes(bytes(range(25)))
    assert objects == {"/b/k": bytes(range(25))}


def test_no_object_of_googles_store_is_written_twice_in_a_second(monkeypatch):
    written_at, too_soon = {}, []

    def refusal(path, _):
        if time.monotonic() - written_at.get(path, -1) < 1:
            too_soon.append(path)
            return 429, "SlowDown"
        written_at[path] = time.monotonic()
        return None

    with stub(refusal) as (url, _):
        # S3's client stands in, since Google's may ask another host for a token.
        client = obstore.store.S3Store("b", endpoint=url, skip_signature=True, client_options={"allow_http": True})
        monkeypatch.setattr(obstore.store, "from_url", lambda *_, **__: client)
        top = ObjectPath.of("gs://paced", S3Settings())
        lease = Lease(top / "t.lock")
        assert lease.acquire("", waits=False) == ""
        for sequence in "12":
            write_atomically(top / "latest.json", sequence)
        lease.release(leaves_session=False)
        assert (too_soon, (top / "latest.json").read_text(), lease.is_held()) == ([], "2", False)
