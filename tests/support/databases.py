"""Real PostgreSQL and MariaDB servers on loopback, which a test can kill and start again."""

import contextlib
import os
import pathlib
import shutil
import subprocess
import tempfile
import urllib.parse
from unittest import mock

import psutil
import psycopg
import pymysql

from chaos.conda import from_conda
from lakehouse_orchestration.spark.servers import free_port

from lake import wait_for

PASSWORD = "p@ss/w0rd; 'x'"
_CREATE_USER = "CREATE USER reader {} '" + PASSWORD.replace("'", "''") + "'"
_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class _Server(contextlib.ExitStack):
    """It has a database `shop`, and a user `reader` who may only connect to it."""

    def __init__(self, *options):
        super().__init__()
        self.folder, self.port = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory())), free_port()
        self.options, self.process = options, None
        self.callback(self.kill)
        self.create()

    def url(self, password=PASSWORD, port=None):
        return f"{self.scheme}://reader:{urllib.parse.quote(password, safe='')}@127.0.0.1:{port or self.port}/shop"

    def run(self, *statements, database="shop"):
        """As the administrator. Returns the last statement's rows."""
        with self.connect(database) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None

    def start(self):
        def answers():
            assert self.process.poll() is None
            with contextlib.suppress(self.error):
                return self.run("SELECT 1", database=self.own_database)

        self.process = psutil.Popen([*self.command, *self.options], cwd=self.folder, **self.user, **_QUIET)
        wait_for(answers)

    def kill(self):
        family = [self.process, *self.process.children()] if self.process and self.process.poll() is None else []
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(family, 5)


class Postgres(_Server):
    scheme, error, own_database = "postgresql", psycopg.Error, "postgres"
    # PostgreSQL refuses to run as root.
    user = {"user": "postgres"} if os.geteuid() == 0 else {}

    def programs(self):
        found = shutil.which("initdb") or max(pathlib.Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        assert found, "install PostgreSQL: apt install postgresql"
        return pathlib.Path(found).resolve().parent

    def create(self):
        programs = self.programs()
        if self.user:
            shutil.chown(self.folder, "postgres")
        initdb = [programs / "initdb", "-N", "-U", "postgres", "-E", "UTF8", "-D", "data"]
        subprocess.run(initdb, check=True, cwd=self.folder, **self.user, **_QUIET)
        rules = ["host all postgres 127.0.0.1/32 trust", "host all all 127.0.0.1/32 scram-sha-256"]
        (self.folder / "data" / "pg_hba.conf").write_text("\n".join(rules))
        settings = "listen_addresses=127.0.0.1 unix_socket_directories= wal_level=logical fsync=off deadlock_timeout=50"
        self.command = [
            programs / "postgres",
            "-D",
            "data",
            "-p",
            str(self.port),
            *(f"--{s}" for s in settings.split()),
        ]
        self.start()
        self.run("CREATE DATABASE shop", _CREATE_USER.format("PASSWORD"), database="postgres")

    def connect(self, database="shop"):
        return psycopg.connect(host="127.0.0.1", port=self.port, user="postgres", dbname=database, autocommit=True)


class Postgres18(Postgres):
    def programs(self):
        """Not in the usual cache, which the user `postgres` cannot enter if it is root's."""
        with mock.patch.dict(os.environ, LAKEHOUSE_CACHE=f"{tempfile.gettempdir()}/lakehouse-programs-{os.geteuid()}"):
            return from_conda("postgresql=18") / "bin"


class MariaDb(_Server):
    scheme, error, own_database, user = "mysql", pymysql.MySQLError, "mysql", {}

    def create(self):
        program = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "install MariaDB: apt install mariadb-server-core mariadb-client-core"
        common = ["--no-defaults", f"--datadir={self.folder}/data", *(["--user=root"] if os.geteuid() == 0 else [])]
        install = ["mariadb-install-db", *common, "--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run(install, check=True, **_QUIET)
        settings = "bind-address=127.0.0.1 server-id=1 log-bin=binlog binlog-format=ROW character-set-server=utf8mb4"
        settings += f" port={self.port} socket={self.folder}/socket innodb-flush-log-at-trx-commit=2 skip-name-resolve"
        # Not UTC, so that a time which is shifted by the server's zone shows.
        self.command = [program, *common, "--default-time-zone=+02:00", *(f"--{each}" for each in settings.split())]
        self.start()
        allowed = "GRANT SHOW VIEW ON shop.* TO reader"
        self.run("CREATE DATABASE shop", _CREATE_USER.format("IDENTIFIED BY"), allowed, database="mysql")

    def connect(self, database="shop"):
        ansi = "SET sql_mode = concat(@@sql_mode, ',ANSI_QUOTES')"
        return pymysql.connect(
            host="127.0.0.1", port=self.port, user="root", database=database, autocommit=True, init_command=ansi
        )
