"""The handler of `counterfoil serve`."""

from importlib.util import find_spec

from counterfoil.app.contract import Serve, Served
from counterfoil.app.services import Services
from counterfoil.kernel.errors import missing_extra
from counterfoil.kernel.progress import Observer
from counterfoil.observability import logs


def serve(services: Services, observe: Observer, request: Serve) -> Served:
    """Returns after SIGINT or SIGTERM."""
    if not all(map(find_spec, ("starlette", "uvicorn", "prometheus_client", "jwt", "jinja2", "python_multipart"))):
        raise missing_extra("server", "counterfoil serve")
    from counterfoil.surfaces.server.lifecycle import Server

    with logs.as_json(), Server(services, request, observe) as server:
        server.run()
    return Served(url=server.url)
