"""Online features over HTTP."""

from __future__ import annotations

import contextlib
import hmac
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec
from fastapi import FastAPI, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from starlette.concurrency import run_in_threadpool

from lakehouse_orchestration.config.errors import LakehouseError, UsageError
from lakehouse_orchestration.config.yaml_files import nearest
from lakehouse_orchestration.serving.lookup import Lookup
from lakehouse_orchestration.serving.stores import open_store
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher

MAX_BODY_BYTES, MAX_KEYS = 1 << 20, 1000


class _Question(msgspec.Struct, forbid_unknown_fields=True):
    keys: list[Any]


def token_of(project: Project) -> tuple[str, str]:
    """The token, and where a client finds it."""
    if given := project.settings.serving.token:
        return given.get_secret_value(), "serving.token"
    path = project.runtime / "serve.token"
    if not path.exists():
        write_atomically(path, secrets.token_urlsafe(32), private=True)
    return path.read_text().strip(), str(path)


class _Service:
    def __init__(self, project: Project) -> None:
        self._watcher, self._project, self._lookups = ProjectWatcher(project), project, dict[str, Lookup]()
        self._expected, self._metrics = f"Bearer {token_of(project)[0]}".encode(), CollectorRegistry()
        own: dict[str, Any] = {"namespace": "lakehouse", "registry": self._metrics}
        buckets = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.25, 1)
        self._seconds = Histogram("lookup_seconds", "How long lookups took.", ["features"], buckets=buckets, **own)
        self._keys = Counter("looked_up_keys", "Keys: found, missing or failed.", ["features", "outcome"], **own)
        self._age = Gauge("features_age_seconds", "How far the store is behind the source.", ["features"], **own)

    def _declared(self) -> list[str]:
        # While a file is wrong, the features that were known are still served.
        with contextlib.suppress(LakehouseError):
            self._project = self._watcher.current()
        return [name for table in self._project.tables.values() for name in table.features]

    def _lookup(self, name: str) -> Lookup:
        if name not in self._lookups:
            if name not in (declared := self._declared()):
                raise HTTPException(404, f"No features '{name[:100]}'; {nearest(name[:100], declared)}")
            self._lookups[name] = Lookup(name, open_store(self._project, name))
        return self._lookups[name]

    def _authorize(self, request: Request) -> None:
        if not hmac.compare_digest(request.headers.get("authorization", "").encode(), self._expected):
            raise HTTPException(401, "Send the header 'Authorization: Bearer TOKEN'.", {"WWW-Authenticate": "Bearer"})

    async def _answers(self, name: str, keys: Sequence[Any]) -> list[dict[str, Any]]:
        lookup, started = self._lookup(name), time.perf_counter()
        try:
            # A file answers in less time than handing over to a thread would take.
            answers = await run_in_threadpool(lookup, keys) if self._project.settings.serving.url else lookup(keys)
        except LakehouseError as error:
            self._keys.labels(name, "failed").inc(len(keys))
            raise HTTPException(422 if isinstance(error, UsageError) else 503, str(error)) from None
        self._seconds.labels(name).observe(time.perf_counter() - started)
        for each in answers:
            self._keys.labels(name, "found" if each.found else "missing").inc()
        return [msgspec.structs.asdict(each) | {"age_seconds": each.age_seconds} for each in answers]

    async def one(self, request: Request) -> Response:
        self._authorize(request)
        (answer,) = await self._answers(request.path_params["name"], [dict(request.query_params)])
        return _json(answer)

    async def many(self, request: Request) -> Response:
        self._authorize(request)
        body = bytearray()
        async for chunk in request.stream():
            if len(body := body + chunk) > MAX_BODY_BYTES:
                raise HTTPException(413, "A request may have up to 1 MiB.")
        try:
            keys = msgspec.json.decode(body, type=_Question).keys
        except (ValueError, RecursionError) as error:
            raise HTTPException(422, f'Expected {{"keys": [...]}}: {str(error)[:200]}') from None
        if len(keys) > MAX_KEYS:
            raise HTTPException(413, f"A request may have up to {MAX_KEYS:,} keys.")
        return _json({"answers": await self._answers(request.path_params["name"], keys)})

    def _ages(self) -> dict[str, float | None]:
        """None for features that cannot be read."""
        ages = dict[str, float | None]()
        for name in self._declared():
            try:
                ages[name] = max(0.0, time.time() - self._lookup(name).refreshed()[3].timestamp())
            except LakehouseError:
                ages[name] = None
        return ages

    async def health(self, request: Request) -> Response:
        is_ready = None not in (await run_in_threadpool(self._ages)).values()
        return _json({"ready": is_ready}, 200 if is_ready else 503)

    async def metrics(self, request: Request) -> Response:
        self._authorize(request)
        for name, age in (await run_in_threadpool(self._ages)).items():
            self._age.labels(name).set(float("nan") if age is None else age)
        return Response(generate_latest(self._metrics), media_type=CONTENT_TYPE_LATEST)


def _json(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def application(project: Project) -> FastAPI:
    service, app = _Service(project), FastAPI(openapi_url=None)
    routes: list[tuple[str, str, Callable[[Request], Awaitable[Response]]]] = [
        ("GET", "/features/{name}", service.one),
        ("POST", "/features/{name}", service.many),
        ("GET", "/health", service.health),
        ("GET", "/metrics", service.metrics),
    ]
    for method, path, endpoint in routes:
        app.add_route(path, endpoint, [method])
    return app
