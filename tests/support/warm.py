"""Imported by the server that victims are forked from."""

import gc
import pkgutil
from importlib import import_module

import httpcore2  # noqa: F401
import httpx2  # noqa: F401

import counterfoil.answers.run_kind
import counterfoil.answers.sandbox
import counterfoil.erasure.handlers
import counterfoil.memory.import_export
import counterfoil.models.http.attempt
import counterfoil.procedures.start
import counterfoil.runs.handlers.episodes
import counterfoil.store.postgres
import counterfoil.testing  # noqa: F401
from counterfoil.app.drill_process import warm_up

for package in ("app.bindings", "events.bindings", "models.providers", "runs.handlers"):
    for found in pkgutil.iter_modules(import_module(f"counterfoil.{package}").__path__):
        import_module(f"counterfoil.{package}.{found.name}")
warm_up()
gc.freeze()
gc.set_threshold(50_000)
