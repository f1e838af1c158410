"""The demo shop on free ports, with a private Redis so that the shared tier's metrics exist."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SEAWALL = Path(os.environ.get("SEAWALL", ROOT / "target/debug/seawall")).resolve()


@dataclass
class Demo:
    folder: Path
    reads: str
    admin: str
    shared: str

    def get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.admin + path, timeout=10) as response:
            return response.read().decode()


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextlib.contextmanager
def process(command, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as child:
        try:
            yield child
        finally:
            child.kill()


@contextlib.contextmanager
def running():
    reads, admin, redis = free_ports(3)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="seawall-operations-")))
        demo = Demo(folder, f"http://127.0.0.1:{reads}", f"http://127.0.0.1:{admin}", f"redis://127.0.0.1:{redis}")
        stack.enter_context(process(["redis-server", "--bind", "127.0.0.1", "--port", str(redis), "--save", ""], cwd=folder))
        command = [SEAWALL, "demo", "--listen", f"127.0.0.1:{reads}", "--admin-listen", f"127.0.0.1:{admin}"]
        variables = {"SEAWALL_SHARED__URL": demo.shared, "RUST_LOG": "error"}
        sidecar = stack.enter_context(process(command, cwd=folder, env=variables))
        wait_until_ready(demo, sidecar)
        yield demo


def wait_until_ready(demo, sidecar):
    deadline = time.monotonic() + 90
    while sidecar.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return demo.get("/readyz")
        time.sleep(0.1)
    raise RuntimeError("the demo didn't become ready")
