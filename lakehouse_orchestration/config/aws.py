"""The standard AWS credential chain, clients whose failures name their fix, and Secrets Manager."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator
from functools import cache
from typing import Any

from lakehouse_orchestration.config.errors import LakehouseError, Unavailable

_NO_CREDENTIALS = "No AWS credentials were found. Set AWS_PROFILE or AWS_ACCESS_KEY_ID, or give this machine a role."
_SECRET_SECONDS = 300
# A session is not safe for two threads at once.
_ONE_AT_A_TIME = threading.RLock()
_references: dict[str, str] = {}
_secrets: dict[tuple[object, str], tuple[float, str]] = {}


def environment() -> tuple[tuple[str, str], ...]:
    """What decides the account, region and endpoint."""
    return tuple(sorted((name, value) for name, value in os.environ.items() if name.startswith("AWS_")))


@cache
def _session(_: object) -> Any:
    import boto3

    return boto3.Session()


def region(given: str | None = None) -> str:
    with explaining("AWS"):
        return str(given or os.environ.get("AWS_REGION") or _session(environment()).region_name or "us-east-1")


def credentials() -> Any:
    """As they are now. Temporary ones are renewed well before they expire."""
    with _ONE_AT_A_TIME, explaining("AWS"):
        found = _session(environment()).get_credentials()
        if found is None:
            raise LakehouseError(_NO_CREDENTIALS)
        return found.get_frozen_credentials()


def client(service: str, *, in_region: str | None = None, endpoint: str | None = None) -> Any:
    from botocore.config import Config

    patience = Config(connect_timeout=5, read_timeout=30, retries={"mode": "standard", "total_max_attempts": 3})
    with _ONE_AT_A_TIME, explaining(service):
        return _session(environment()).client(service, region(in_region), endpoint_url=endpoint, config=patience)


@contextlib.contextmanager
def explaining(service: str) -> Iterator[None]:
    from botocore import exceptions

    try:
        yield
    except exceptions.NoCredentialsError:
        raise LakehouseError(_NO_CREDENTIALS) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise Unavailable(f"{service} did not answer: {error}. Check the network and AWS_ENDPOINT_URL.") from None
    except exceptions.ClientError as error:
        raise LakehouseError(f"{service} refused: {error}. Check the name, the region and the IAM policy.") from None
    except exceptions.BotoCoreError as error:
        raise LakehouseError(f"{service}: {error}. Check the AWS settings of this machine.") from None


def secret(reference: str) -> str:
    """`NAME`, or `NAME#KEY` for one value of a JSON secret."""
    name, _, key = reference.partition("#")
    fetched_at, text = _secrets.get((environment(), name), (0.0, ""))
    if time.time() - fetched_at > _SECRET_SECONDS:
        with explaining("Secrets Manager"):
            own_region = name.split(":")[3] if name.count(":") > 5 else None
            answer = client("secretsmanager", in_region=own_region).get_secret_value(SecretId=name)
        if "SecretString" not in answer:
            raise LakehouseError(f"The secret {name} is binary. Store it as text.")
        text = answer["SecretString"]
        _secrets[environment(), name] = time.time(), text
    try:
        value = str(json.loads(text)[key]) if key else text
    except (ValueError, KeyError, TypeError):
        raise LakehouseError(
            f"The secret {name} is not a JSON object with the key '{key}'. Check the name after the # in the YAML file."
        ) from None
    _references[value] = reference
    return value


def reference_to(value: str) -> str | None:
    """Where in Secrets Manager this process has read a value."""
    return _references.get(value)
