"""Imported by the process that victims are forked from. It does one run, so that none of them has to warm up."""

import gc
import os
import tempfile
from pathlib import Path

from tests.support.random_kills import finish_one_run
from tests.support.shop import Shop
from tests.support.world import World

os.environ.pop("COUNTERFOIL_DATABASE_URL", None)
with tempfile.TemporaryDirectory() as folder:
    world = World(Path(folder), None)
    world.restart(database_url=os.environ.get("SPARE_DATABASE_URL"))
    finish_one_run(Shop(world))
    world.close()
gc.collect()
gc.freeze()
