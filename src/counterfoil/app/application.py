"""Loads an application's agents, tools and deps by import path, for `--app`."""

import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from counterfoil.app.bootstrap import ProjectServices
from counterfoil.kernel.errors import Error, Invalid
from counterfoil.project.folder import Folder

NAMES = ("agents", "tools", "deps")
"""What an application may define. Each is the argument of `open` that has that name."""


def services_with(app: str | None, folder: Folder, **options: Any) -> ProjectServices:
    """A project with what `app` defines. That is `package.module`, or `package.module:object`."""
    return ProjectServices(folder, app=app, **(_load(app, folder) if app else {}), **options)


def _load(app: str, folder: Folder) -> dict[str, Any]:
    from counterfoil.tools.secret_masking import masked

    sys.path += [place for place in dict.fromkeys((str(Path.cwd()), str(folder.root))) if place not in sys.path]
    try:
        holder = pkgutil.resolve_name(app)
    except Error:
        raise
    except (Exception, SystemExit) as error:
        message = f"Importing {app} raised {type(error).__name__}: {masked(str(error))}"
        hint = "Give a module as it is imported, such as shop.agents, from this folder or the project's."
        raise Invalid("invalid_app", message, hint) from error
    found = {name: getattr(holder, name, None) for name in NAMES}
    # A module of the same name, as after `from . import tools`, is not what is meant.
    found = {name: value for name, value in found.items() if not isinstance(value, ModuleType | None)}
    if not found:
        message = f"{app} defines none of: {', '.join(NAMES)}."
        raise Invalid("invalid_app", message, "Add a line such as: agents = [support]")
    for name in ("agents", "tools"):
        if not isinstance(found.get(name, ()), list | tuple):
            raise Invalid("invalid_app", f"{name} in {app} is not a list.", f"Write {name} = [...].")
    return found
