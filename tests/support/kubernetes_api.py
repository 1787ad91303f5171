"""A stand-in for Kubernetes's API on loopback, which runs each pod's command as a process."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.homes import PROGRAMS


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        pod = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        (container,) = pod["spec"]["containers"]
        variables = {each["name"]: each["value"].replace("$$", "$") for each in container["env"]}
        command = [each.replace("$$", "$") for each in (*container["command"], *container["args"])]
        environment = variables | {"PATH": f"{PROGRAMS}{os.pathsep}{os.defpath}"}
        process = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        state = {"terminated": {"exitCode": process.returncode, "finishedAt": now}}
        status = {"name": "base", "state": state, "image": "", "imageID": "", "ready": False, "restartCount": 0}
        pod["status"] = {"phase": "Failed" if process.returncode else "Succeeded", "containerStatuses": [status]}
        self.server.pods.append(pod)
        self.server.log = "".join(f"{now} {line}\n" for line in process.stdout.splitlines())
        self.answer(pod)

    def do_GET(self):
        last, pods = urlsplit(self.path).path.rpartition("/")[2], self.server.pods
        self.answer({"log": self.server.log, "events": {"items": []}, "pods": {"items": pods[-1:]}}.get(last, pods[-1]))

    def do_DELETE(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.answer(self.server.pods[-1])

    do_PATCH = do_DELETE

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


@contextmanager
def kubernetes_api(config_file):
    """Yields the pods that were made, and writes the client's configuration."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        server.pods = []
        config = {
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "current-context": "test",
        }
        config_file.write_text(json.dumps(config))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.pods
        server.shutdown()
