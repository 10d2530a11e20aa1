"""One connector, through Kafka Connect's REST API."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.config.urls import is_loopback
from lakehouse_orchestration.storage.project import Project


@dataclass(frozen=True)
class ConnectorState:
    """`name` is Connect's own word in lower case, or `missing`. `cause` is why it has failed."""

    name: str
    cause: str | None = None
    has_too_large_record: bool = False


class Connect:
    def __init__(self, project: Project, url: str, connector: str) -> None:
        address = urlsplit(url.rstrip("/"))
        self._project, self.connector = project, connector
        # The login is kept apart, so that no message or log has it.
        self._url = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()
        self._login = (unquote(address.username), unquote(address.password or "")) if address.username else None

    def _ask(self, method: str, path: str = "", body: Any = None) -> Any:
        """None if Connect has no such connector."""
        import httpx

        url, where = f"{self._url}/connectors/{self.connector}{path}", f"Kafka Connect at {self._url}"
        try:
            answer = httpx.request(method, url, json=body, auth=self._login, timeout=60, trust_env=not is_loopback(url))
            if answer.status_code == 401:
                raise self._failure(f"{where} refused the login. Give it in connect.url, as USER:PASSWORD@HOST.")
            content = answer.json() if answer.content else {}
        except (httpx.HTTPError, ValueError) as error:
            cause = "its answer is not JSON" if isinstance(error, ValueError) else str(error)
            raise self._failure(f"{where} did not answer: {cause}. Check that it runs, and connect.url.") from None
        if answer.status_code == 404 and method != "PUT":
            return None
        if answer.is_error:
            # A second line is advice about Connect's API, and a list of plugins runs to pages.
            said = re.split(r"\nYou can also|, available connectors", str(content.get("message", answer.status_code)))[
                0
            ]
            raise self._failure(f"{where} refused the connector {self.connector}: {said}")
        return content

    def _failure(self, message: str) -> Unavailable:
        return Unavailable(" ".join(self._project.redact(message).split())[:600])

    def state(self) -> ConnectorState:
        if (status := self._ask("GET", "/status")) is None:
            return ConnectorState("missing")
        for part in (status["connector"], *status["tasks"]):
            if part["state"] != "RUNNING":
                trace = part.get("trace") or ""
                return ConnectorState(part["state"].lower(), self._root_cause(trace), "RecordTooLarge" in trace)
        return ConnectorState("running" if status["tasks"] else "starting")

    def _root_cause(self, trace: str) -> str | None:
        causes = re.findall(r"(?m)(?:\A|^Caused by: )[\w.$]+: (.+)", trace)
        return self._project.redact(causes[-1])[:400].rstrip(".") if causes else None

    def configuration(self) -> dict[str, str] | None:
        found: dict[str, str] | None = self._ask("GET", "/config")
        return found

    def configure(self, configuration: Mapping[str, str]) -> None:
        self._ask("PUT", "/config", configuration)

    def restart(self, *, only_failed: bool = True) -> None:
        self._ask("POST", f"/restart?includeTasks=true&onlyFailed={str(only_failed).lower()}")

    def delete(self) -> None:
        self._ask("DELETE")

    def offset(self) -> dict[str, Any]:
        """The source offset up to which Kafka has every record. Empty before the first is saved."""
        offsets = (self._ask("GET", "/offsets") or {}).get("offsets")
        return dict(offsets[0]["offset"] or {}) if offsets else {}
