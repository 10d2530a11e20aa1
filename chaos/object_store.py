"""SeaweedFS, a real S3-compatible store, on loopback."""

import contextlib
import json
import os
import subprocess
import uuid

from chaos.conda import from_conda
from chaos.waiting import when
from lakehouse_orchestration.config import aws
from lakehouse_orchestration.spark.servers import free_port, listens


def free_ports(count):
    ports = set()
    while len(ports) < count:
        ports.add(free_port())
    return list(ports)


def new_bucket():
    name = f"lake-{uuid.uuid4().hex[:8]}"
    aws.client("s3").create_bucket(Bucket=name)
    return name


class Seaweed:
    """S3, which can be killed and started again."""

    def __init__(self, folder):
        self.folder, self.ports, self.process = folder, free_ports(8), None
        self.port = self.ports[6]
        self.url = f"http://127.0.0.1:{self.port}"
        keys = {"accessKey": os.environ["AWS_ACCESS_KEY_ID"], "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"]}
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List", "Tagging"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def start(self):
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        command = [from_conda("seaweedfs") / "bin" / "weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += ["-filer", "-s3", "-s3.port.iceberg=0", "-s3.config=s3.json", "-master.telemetry=false"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=200", "-volume.preStopSeconds=0"]
        command += [f"-{name}={port}" for name, port in zip(names, self.ports, strict=True)]
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        assert when(lambda: listens(self.port) and self._stores(), 120), "SeaweedFS did not start"

    def _stores(self):
        client = aws.client("s3", endpoint=self.url)
        with contextlib.suppress(client.exceptions.ClientError):
            client.create_bucket(Bucket="ready")
        with contextlib.suppress(client.exceptions.ClientError):
            return client.put_object(Bucket="ready", Key="ready", Body=b"ready")
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
