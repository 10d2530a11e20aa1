"""A bucket of an object store. A failure to answer is never taken for an object that is not there."""

from __future__ import annotations

import contextlib
import datetime
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from lakehouse_orchestration.config import aws
from lakehouse_orchestration.config.errors import LakehouseError, Unavailable, UsageError
from lakehouse_orchestration.config.production import S3Settings
from lakehouse_orchestration.config.urls import is_loopback

# So many tries that the time ends them: a store that says "slow down" needs seconds to take more.
_RETRIES, _RETRY_SECONDS, _LONGEST_PAUSE_SECONDS = 100, 20, 3
# A request has this long for each 2 MiB that it sends, which a link of 70 kB a second can carry.
_REQUEST_SECONDS, _REQUEST_BYTES = 30, 2 << 20
# S3 takes 5 GiB in one request, and 10,000 parts. Smaller objects go whole, since a killed upload leaves its parts.
_MAX_WHOLE_BYTES, _PART_BYTES = 4 << 30, 512 << 20


class LostRace(Exception):
    """A conditional write found another object than it expected."""


def is_store_error(error: BaseException) -> bool:
    """delta-rs and Arrow pass a store's failures on as text, in errors of several kinds."""
    is_ours = isinstance(error, LakehouseError) or type(error).__module__.startswith("pyspark")
    return not is_ours and bool(re.search(r"Generic (S3|GCS|MicrosoftAzure) error|Error performing \w+ ", str(error)))


def s3_endpoint(settings: S3Settings) -> str | None:
    own = os.environ.get("AWS_ENDPOINT_URL_S3")
    endpoint = settings.endpoint or own or os.environ.get("AWS_ENDPOINT_URL")
    if own and own != endpoint:
        # Some of the clients would take one, and some the other.
        raise UsageError("s3.endpoint in lakehouse.yaml differs from AWS_ENDPOINT_URL_S3. Keep one.")
    if endpoint and not (endpoint.startswith("https://") or settings.allow_http or is_loopback(endpoint)):
        raise UsageError(f"The S3 endpoint {endpoint} has no TLS. Use https://, or set s3.allow_http to true.")
    return endpoint.rstrip("/") if endpoint else None


class Store:
    """obstore's store, with a `put` that keeps to the service's limits."""

    def __init__(self, connect: Callable[[int], Any], write_interval: float) -> None:
        self._connect, self._write_interval = cache(connect), write_interval
        self._written_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connect(1), name)

    def put(self, key: str, content: bytes, mode: str | dict[str, str] = "overwrite") -> Any:
        from obstore.exceptions import AlreadyExistsError

        # A time limit belongs to a client, so there is one for each power of two.
        client = self._connect(1 << (len(content) // _REQUEST_BYTES).bit_length())
        in_parts, deadline = len(content) > _MAX_WHOLE_BYTES, time.monotonic() + _RETRY_SECONDS
        while True:
            try:
                with self._paced(key):
                    return client.put(key, content, mode=mode, use_multipart=in_parts, chunk_size=_PART_BYTES)
            except AlreadyExistsError as error:
                # S3 says this while a rival's write is under way, which may still fail.
                if not re.search("ConditionalRequestConflict|OperationAborted", str(error)):
                    raise
                if time.monotonic() > deadline:
                    raise OSError(str(error)) from None
                time.sleep(0.2)

    @contextlib.contextmanager
    def _paced(self, key: str) -> Iterator[None]:
        if (wait := self._written_at.get(key, 0) + self._write_interval - time.monotonic()) > 0:
            time.sleep(wait)
        yield
        with self._lock:
            now = time.monotonic()
            recent = {name: at for name, at in self._written_at.items() if now - at < self._write_interval}
            self._written_at = recent | {key: now}


class Bucket:
    """S3's is spelled s3a://, which every Spark reads."""

    def __init__(self, url: str, settings: S3Settings) -> None:
        self.url, self.settings = url, settings
        self.is_s3 = url.startswith("s3a://")
        self.name = url.partition("://")[2]
        # Google's store takes one write a second to an object.
        self.write_interval = 1.0 if url.startswith("gs://") else 0.0
        self.store = Store(self._connect, self.write_interval)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process makes its own connections."""
        return bucket_at, (self.url, self.settings)

    def _s3_options(self) -> dict[str, str]:
        endpoint, key = s3_endpoint(self.settings), self.settings.kms_key
        return {
            "aws_region": aws.region(self.settings.region),
            **({"aws_endpoint": endpoint} if endpoint else {}),
            **({"aws_server_side_encryption": "aws:kms", "aws_sse_kms_key_id": key} if key else {}),
        }

    def delta_options(self) -> dict[str, str] | None:
        """For delta-rs. Azure's and Google's settings come from the environment."""
        if not self.is_s3:
            return None
        keys = aws.credentials()
        return self._s3_options() | {
            "aws_access_key_id": keys.access_key,
            "aws_secret_access_key": keys.secret_key,
            **({"aws_session_token": keys.token} if keys.token else {}),
            **({"certificate_path": os.environ["AWS_CA_BUNDLE"]} if os.environ.get("AWS_CA_BUNDLE") else {}),
            "allow_http": "true",
            "max_retries": str(_RETRIES),
            "retry_timeout": f"{_RETRY_SECONDS}s",
            "backoff_config.max_backoff": f"{_LONGEST_PAUSE_SECONDS}s",
            # It uploads a checkpoint in parts of some MiB, several at a time.
            "timeout": f"{10 * _REQUEST_SECONDS}s",
        }

    def _connect(self, time_factor: int) -> Any:
        from obstore.store import from_url

        def signing_keys() -> Any:
            keys, soon = aws.credentials(), datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=8)
            signing = {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key}
            return signing | {"token": keys.token, "expires_at": soon}

        retries = {
            "max_retries": _RETRIES,
            "retry_timeout": datetime.timedelta(seconds=_RETRY_SECONDS * time_factor),
            "backoff": {
                "init_backoff": datetime.timedelta(seconds=0.1),
                "max_backoff": datetime.timedelta(seconds=_LONGEST_PAUSE_SECONDS),
                "base": 2,
            },
        }
        timeout = datetime.timedelta(seconds=_REQUEST_SECONDS * time_factor)
        options: dict[str, Any] = {"retry_config": retries, "client_options": {"timeout": timeout}}
        if self.is_s3:
            # Here their absence is an error of ours, which names the fix.
            signing_keys()
            options |= {"config": self._s3_options(), "credential_provider": signing_keys}
            options["client_options"]["allow_http"] = True
            if authority := os.environ.get("AWS_CA_BUNDLE"):
                options["client_options"]["root_certificate"] = Path(authority).read_bytes()
        return from_url(self.url, **options)

    @contextlib.contextmanager
    def asking(self) -> Iterator[Store]:
        from obstore import exceptions

        try:
            yield self.store
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            raise LostRace from None
        except (exceptions.BaseError, OSError) as error:
            is_absent = isinstance(error, FileNotFoundError | exceptions.NotFoundError)
            if is_absent and "NoSuchBucket" not in str(error):
                raise FileNotFoundError(str(error).splitlines()[0]) from None
            raise self.failure(error) from None

    def failure(self, error: BaseException) -> LakehouseError:
        text = str(error).partition("Debug source")[0]
        code = re.search(r"<Code>(\w+)</Code>", text)
        cause = code[1] if code else " ".join(text.split())[:300]
        if "NoSuchBucket" in text:
            return UsageError(
                f"The bucket {self.name} does not exist. Create it, or correct 'storage' in lakehouse.yaml."
            )
        if re.search(r"403 Forbidden|401 Unauthorized|lacked the necessary|PermanentRedirect|Malformed|Expired", text):
            return LakehouseError(f"{self.url} refused: {cause}. Check the credentials, their policy and the region.")
        if re.search("SlowDown|429 Too Many", text):
            return Unavailable(f"{self.url} is limiting the rate of requests: {cause}. Nothing is lost: run it again.")
        return Unavailable(f"{self.url} did not answer: {cause}. Nothing is lost: run it again once it does.")

    def remove_folder_marker(self, key: str) -> None:
        """Hadoop marks a folder on S3 with a key that ends in a slash, which obstore cannot name."""
        if self.is_s3:
            with aws.explaining("S3"):
                self.s3_client.delete_object(Bucket=self.name, Key=f"{key}/")

    @cached_property
    def s3_client(self) -> Any:
        client = aws.client("s3", in_region=self.settings.region, endpoint=s3_endpoint(self.settings))
        if key := self.settings.kms_key:
            encrypted = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": key}
            client.meta.events.register("provide-client-params.s3.PutObject", lambda params, **_: params | encrypted)
        return client


def bucket_at(url: str, settings: S3Settings) -> Bucket:
    """One for each process, so that its connections are used again."""
    return _shared(re.sub("^s3://", "s3a://", url), settings, aws.environment())


@cache
def _shared(url: str, settings: S3Settings, _: object) -> Bucket:
    return Bucket(url, settings)
