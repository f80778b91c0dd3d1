"""A real PostgreSQL of the tests' own, on loopback."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def find_programs():
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=0)
    return found and Path(found).resolve().parent


class Postgres:
    def __init__(self, folder, settings="", copy_of=None):
        self.folder, self.settings, self.port = folder, settings, free_port()
        # The server refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        if copy_of:
            source = f"--dbname=postgresql://spanloom@127.0.0.1:{copy_of.port}"
            self.run("pg_basebackup", source, "--write-recovery-conf", "--checkpoint=fast", "-N")
        elif not Path(folder, "data").exists():
            self.run("initdb", "--auth=trust", "--username=spanloom", "--encoding=UTF8", "-N")

    def run(self, program, *arguments):
        command = [find_programs() / program, "-D", f"{self.folder}/data", *arguments]
        subprocess.run(
            command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL
        )

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' {self.settings}"
        self.run("pg_ctl", "start", "--wait", "-o", options, "-l", f"{self.folder}/log")

    def crash(self):
        self.run("pg_ctl", "stop", "--mode=immediate")

    def new_database(self, options=""):
        address, name = f"postgresql://spanloom@127.0.0.1:{self.port}", f"d{uuid.uuid4().hex}"
        with psycopg.connect(f"{address}/postgres", autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name} {options}")
        return f"{address}/{name}"


@contextlib.contextmanager
def running_postgres(settings="", copy_of=None):
    """With `copy_of`, it is a standby of that server."""
    with tempfile.TemporaryDirectory() as folder:
        (server := Postgres(folder, settings, copy_of)).start()
        try:
            yield server
        finally:
            server.crash()
