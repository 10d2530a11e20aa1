"""`make chaos`, or a shorter one: `make chaos ARGS="--faults 20 --seed 2 --storage disk"`. It needs Linux and root."""

import argparse
import collections
import contextlib
import os
import pathlib
import shutil
import sys
import tempfile

from chaos import command_faults, server_faults, stream_faults
from chaos.campaign import Campaign, on_commands
from chaos.disk import Disk
from chaos.object_store import Seaweed
from chaos.site import Site

S3_SHARE = 0.1
_GROUPS = [
    stream_faults.ON_DISK,
    stream_faults.ON_S3,
    server_faults.ON_DISK,
    server_faults.ON_S3,
    command_faults.ON_DISK,
]
_NAMES = sorted({fault.__name__ for group in _GROUPS for fault in group})


@contextlib.contextmanager
def object_store(folder):
    """Every client of this process and of its children is pointed at it, with keys that are good nowhere else."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test-only", AWS_EC2_METADATA_DISABLED="true")
    os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
    os.environ.update(AWS_REGION="us-east-1", AWS_DEFAULT_REGION="us-east-1")
    folder.mkdir()
    with Seaweed(folder) as store:
        os.environ["AWS_ENDPOINT_URL"] = store.url
        yield store


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--storage", choices=["disk", "s3"], help="this one alone")
    parser.add_argument("--only", nargs="+", choices=_NAMES, default=_NAMES, help="these kinds of fault")
    options, root = parser.parse_args(), pathlib.Path(tempfile.mkdtemp(prefix="lakehouse-chaos-"))
    if options.storage != "s3" and os.geteuid():
        parser.error("the disk that fills up and loses its power has to be mounted, so run this as root")
    sys.stdout.reconfigure(line_buffering=True)
    print(f"In {root}, which is kept if the campaign fails")
    on_s3, hits = round(options.faults * {"disk": 0, "s3": 1, None: S3_SHARE}[options.storage]), collections.Counter()
    # S3 comes first, since only the faults on disk can make up the commands' half.
    if on_s3:
        print(f"{on_s3} faults with the tables on S3")
        with object_store(root / "store") as store:
            Campaign(Site(root / "s3", object_store=store), options.seed, options.only, hits).run(on_s3)
    if on_disk := options.faults - on_s3:
        print(f"{on_disk} faults with the tables on disk")
        with Disk(root / "disk") as disk:
            Campaign(Site(disk.folder / "project", disk=disk), options.seed, options.only, hits).run(on_disk)
    kinds = ", ".join(f"{count} {name}" for name, count in hits.most_common())
    print(f"{hits.total():,} faults, of which {on_commands(hits):,} hit a command: {kinds}.")
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
