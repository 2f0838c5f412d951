"""A project's server on a loopback port: on a thread of the test, or as a process of its own."""

import contextlib
import re
import ssl
import threading

import httpx2

from counterfoil.app.contract import Serve
from counterfoil.kernel.progress import Notice
from counterfoil.surfaces.server.lifecycle import Server


class Served:
    def __init__(self, url):
        self.url = url
        self.port = int(url.rpartition(":")[2])
        no_certificates = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # They are slow to load.
        self.http = httpx2.Client(base_url=url, trust_env=False, timeout=60, verify=no_certificates)

    def post(self, name, token=None, headers=(), /, **fields):
        return self.http.post("/v1/" + name.replace(".", "/"), json=fields, headers=bearer(token) | dict(headers))


def bearer(token):
    return {"authorization": f"Bearer {token}"} if token else {}


def token_of(world, user, *, groups=(), role="member", scopes=()):
    """A token for a user, who is added if they are new."""
    if user not in {each.name for each in world.users.list().items}:
        world.users.add(user, group=list(groups), role=role)
    return world.tokens.create(user, scope=list(scopes)).token


@contextlib.contextmanager
def serving(world, *, drives=False, **options):
    """In this process, with no worker: a run moves when the test drives it or, with `drives`, when it is waited for."""
    started = threading.Event()

    def observe(event):
        if isinstance(event, Notice) and event.line.startswith("Serving"):
            started.set()

    with Server(world.services, Serve(**{"port": 0, "no_worker": True, **options}), observe) as server:
        server._dispatcher._drives = drives
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            assert started.wait(60)
            served = Served(server.url)
            served.dispatcher = server._dispatcher
            with served.http:
                yield served
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def server_process(world, *arguments, port=0, **options):
    """`counterfoil serve`, as users run it. The process is `.process`."""
    process = world.spawn("serve", "--port", port, *arguments, **options)
    try:
        said = []
        for line in process.stderr:
            said.append(line.decode())
            if found := re.match(r"Serving .* at (\S+)", said[-1]):
                break
        else:
            raise AssertionError("".join(said))
        served = Served(found[1])
        served.process = process
        with served.http:
            yield served
    finally:
        process.kill()
        process.communicate()
