"""Takes erased people out of the embedded broker's files.

Kafka cannot remove a record from the middle of a log. So all of a topic goes, once bronze has it.
"""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Collection

from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.ingest.broker_trimming import held_by_bronze
from lakehouse_orchestration.ingest.intake import Intake
from lakehouse_orchestration.ingest.land import Landed, land_topics
from lakehouse_orchestration.sources import broker_files
from lakehouse_orchestration.sources.broker import broker_server
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)
_WAIT_SECONDS = 300
_POLICY = "cleanup.policy"


def has_embedded_broker(project: Project) -> bool:
    return not project.settings.kafka and (broker_server(project).folder / "data").exists()


def unread_topics(project: Project) -> list[str]:
    """Those of the embedded broker that are no table's, nor Kafka's own or a connector's."""
    known = {topic for table in project.tables.values() for topic in table.source.topic}
    known |= {table.publish.topic for table in project.tables.values() if table.publish}
    for mirror in project.settings.mirrors.values():
        known |= {str(mirror.signals), f"{mirror.prefix}.schema-history"}
    topics = Kafka(project).topic_names() if has_embedded_broker(project) else []
    return [topic for topic in topics if topic not in known and not topic.startswith("__")]


def from_broker(engine: Engine, tables: Collection[str], published: Collection[str]) -> None:
    """Empties the topics of `tables`, and compacts the `published` ones, which have tombstones for the person."""
    project = engine.project
    topics = {topic for name in tables for topic in project.tables[name].source.topic} - set(published)
    if not (has_embedded_broker(project) and (topics or published)):
        return
    lanes = broker_files.lanes_of(Kafka(project).describe(sorted({*topics, *published})))
    log.info("Restarting the embedded broker, to remove the files that may hold the person")
    ends, kafka = broker_files.close_segments(project, lanes), Kafka(project)
    # The person's own records land as stubs. Those of a table come before those of the tables that refer to it.
    for name in dict.fromkeys([*tables, *project.tables]):
        if topics.intersection(project.tables[name].source.topic):
            with contextlib.closing(Intake(kafka)) as intake:
                for _ in land_topics(engine, project.tables[name], intake, Landed(), decodes=False):
                    pass
    limits = held_by_bronze(project, kafka)
    with contextlib.ExitStack() as policies:
        for topic in sorted(topics & {topic for topic, _ in ends}):
            below = {number: end for (name, number), end in ends.items() if name == topic}
            if any(limits[topic][1][number] < end for number, end in below.items()):
                raise Unavailable(
                    f"The embedded broker may still hold the person, because a transaction is open in {topic}. "
                    "End it, and run `lakehouse erase` again."
                )
            if kafka.topic_settings(topic)[_POLICY] == "compact":
                # Kafka deletes no record of such a topic on request.
                kafka.set_topic_setting(topic, _POLICY, "compact,delete")
                policies.callback(kafka.set_topic_setting, topic, _POLICY, "compact")
                _wait(project, lambda: "delete" in kafka.topic_settings(topic)[_POLICY])  # noqa: B023
            kafka.delete_records(topic, below)
        emptied = {lane: end for lane, end in ends.items() if lane[0] in topics}
        compacted = {lane: end for lane, end in ends.items() if lane[0] not in topics and end}
        _wait(project, lambda: not any(broker_files.has_files_below(project, *pair) for pair in emptied.items()))
        _wait(project, lambda: all(broker_files.is_compacted_to(project, *pair) for pair in compacted.items()))


def _wait(project: Project, is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            raise Unavailable(
                "The embedded broker has not removed the files that may hold the person. "
                f"See {broker_server(project).log}, and run `lakehouse erase` again."
            )
        time.sleep(0.2)
