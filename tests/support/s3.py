"""An S3 server on loopback, which remembers the requests that it has answered."""

import re
import socket
import sys

import s3fs

from support.command import Command


class S3Server:
    """`env` leads a client there, and keeps it from looking for credentials anywhere else."""

    def __init__(self, folder):
        interfaces = [name for _, name in socket.if_nameindex()]
        assert interfaces == ["lo"], "the server needs scripts/loopback-only"
        self.env = {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        }
        argv = [sys.executable, "-u", "-m", "moto.server", "--host", "127.0.0.1", "--port", "0"]
        self._server = Command(argv, cwd=folder, env=self.env)
        self._server.wait_for("Press CTRL+C")
        self.env["AWS_ENDPOINT_URL"] = re.search(r"http://[\d.:]+", self._server.stderr)[0]

    def client(self):
        """Call it with `env` in this process's environment."""
        return s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)

    def written(self, folder):
        """The names put under a folder, in order."""
        return re.findall(rf"PUT /{re.escape(folder)}/(\S+) HTTP", self._server.stderr)

    def close(self):
        self._server.process.kill()
        self._server.wait()
        self._server.close()
