"""A real PostgreSQL and a real S3 server, MinIO, on loopback ports and in a temporary folder."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import boto3
import botocore.config
import requests

from support.backends import Backend
from support.programs import free_port
from support.server import wait_until

BUCKET, REGION = "checkpoints", "eu-west-1"


def _postgres_program(name):
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}")) or [shutil.which(name)]
    assert found[-1], "install PostgreSQL"
    return found[-1]


class Postgres:
    def __init__(self, folder, primary=None):
        """With `primary`, this one is its standby."""
        self.folder, self.port = folder, free_port()
        # PostgreSQL will not run as root.
        self._as = {"cwd": "/"} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        folder.mkdir(0o700)
        if "user" in self._as:
            shutil.chown(folder, "nobody")
        init = [_postgres_program("initdb"), "-D", folder, "-U", "test", "-A", "trust", "-EUTF8"]
        if primary:
            init = [_postgres_program("pg_basebackup"), "-D", folder, "-d", primary.url("public")]
            init += ["--write-recovery-conf", "--checkpoint=fast"]
        subprocess.run([*init, "--no-sync"], check=True, stdout=subprocess.DEVNULL, **self._as)
        self.start()

    def start(self):
        command = [_postgres_program("postgres"), "-D", self.folder, "-h", "127.0.0.1", "-k", ""]
        command += ["-p", str(self.port), "-N", "300"]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as)
        probe = [_postgres_program("pg_isready"), "-q", "-d", self.url("public")]
        wait_until(lambda: subprocess.run(probe, check=False).returncode == 0, 120)

    def stop(self):
        """An immediate shutdown, which the next start recovers from as from a crash."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(60)

    def url(self, schema, port=None):
        address = f"127.0.0.1:{port or self.port}"
        return (
            f"postgres://test@{address}/postgres?sslmode=disable&options=-csearch_path%3D{schema}"
        )

    def sql(self, statement, schema="public"):
        command = [_postgres_program("psql"), "-XqtA", "-d", self.url(schema), "-c", statement]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def configure(self, name, value):
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        wait_until(lambda: self.sql(f"SHOW {name}") == value)


class ObjectStore:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.keys = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(12)}
        self.start()
        self.s3 = self.client("s3")
        self.s3.create_bucket(Bucket=BUCKET)

    def start(self):
        assert shutil.which("minio"), "install MinIO: conda-forge has it as minio-server"
        env = {
            "MINIO_ROOT_USER": self.keys["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.keys["AWS_SECRET_ACCESS_KEY"],
            "MINIO_SITE_REGION": REGION,
            "MINIO_DOMAIN": "localhost",
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "HOME": str(self.folder.parent),
        }
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{self.port}", self.folder]
        self.process = subprocess.Popen(
            command, env=os.environ | env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        wait_until(self._is_up, 120)

    def _is_up(self):
        try:
            return requests.get(f"{self.url}/minio/health/cluster", timeout=5).ok
        except requests.RequestException:
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    def client(self, service):
        return boto3.client(
            service,
            endpoint_url=self.url,
            region_name=REGION,
            config=botocore.config.Config(
                s3={"addressing_style": "path"},
                signature_version="s3v4" if service == "s3" else None,
            ),
            **{name.lower(): value for name, value in self.keys.items()},
        )


class RemoteStore:
    """A prefix and a schema that nothing else uses."""

    def __init__(self, services, prefix=None, postgres=None):
        self.postgres, self.objects = postgres or services.postgres, services.objects
        self.schema = f"store_{secrets.token_hex(6)}"
        self.prefix = f"{prefix or 'stores'}/{self.schema}"
        self.postgres.sql(f"CREATE SCHEMA {self.schema}")

    def backend(self, *, endpoint=None, postgres_port=None, sqlite=False, query="", **env):
        flags = ["--blobs", f"s3://{BUCKET}/{self.prefix}{query}"]
        flags += [] if sqlite else ["--index", self.postgres.url(self.schema, postgres_port)]
        where = {"AWS_ENDPOINT_URL_S3": "", "AWS_ENDPOINT_URL": endpoint or self.objects.url}
        where |= {"AWS_REGION": REGION, "AWS_SESSION_TOKEN": ""}
        return Backend(flags, where | self.objects.keys | env)

    def object_keys(self):
        pages = self.objects.s3.get_paginator("list_objects_v2")
        found = pages.paginate(Bucket=BUCKET, Prefix=f"{self.prefix}/")
        keys = [entry["Key"] for page in found for entry in page.get("Contents", [])]
        return [key for key in keys if "/copy-of-" not in key and "/witness-of-" not in key]

    def sql(self, statement):
        return self.postgres.sql(statement, self.schema)

    def remove(self):
        self.postgres.sql(f"DROP SCHEMA {self.schema} CASCADE")
        shutil.rmtree(self.objects.folder / BUCKET / self.prefix, ignore_errors=True)


class Services:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ckptd-services-"))
        self.folder.chmod(0o755)
        self.postgres = Postgres(self.folder / "postgres")
        try:
            self.objects = ObjectStore(self.folder / "objects")
        except BaseException:
            self.postgres.stop()
            raise

    def new_store(self, prefix=None, postgres=None):
        return RemoteStore(self, prefix, postgres)

    def close(self):
        self.objects.stop()
        self.postgres.stop()
        shutil.rmtree(self.folder)
