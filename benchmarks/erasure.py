"""How long another user's writes take while many memories are being forgotten in a large SQLite store.

    python -m benchmarks.erasure [--megabytes 100] [--forgets 24]

Run it from the source folder. It prints one JSON object, and fails if a write took a second or more.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import counterfoil

LINES_AT_ONCE = 2000
MEMORIES_OF_THE_FORGETTER = 1000


def load(client, file, chance, count):
    words = [f"w{chance.getrandbits(24):x}" for _ in range(5000)]
    lines = (json.dumps({"text": " ".join(chance.choices(words, k=150))}) for _ in range(count))
    file.write_text("\n".join(lines))
    client.memory.import_(str(file))


def measure(root, megabytes, forgets):
    chance, database = random.Random(0), root / ".counterfoil" / "counterfoil.db"
    with counterfoil.open(root) as project:
        forgetter, writer = (project.as_user(project.users.add(name).name) for name in ("forgetter", "writer"))
        load(forgetter, root / "lines.jsonl", chance, MEMORIES_OF_THE_FORGETTER)
        while database.stat().st_size < megabytes * 10**6:
            load(project, root / "lines.jsonl", chance, LINES_AT_ONCE)
        doomed = [forgetter.memory.add(f"The code of door {n} is {chance.getrandbits(48)}.").id for n in range(forgets)]
        waits, began = [], time.perf_counter()
        with ThreadPoolExecutor(forgets) as pool:
            under_way = [pool.submit(forgetter.memory.forget, id) for id in doomed]
            while not all(each.done() for each in under_way):
                asked = time.perf_counter()
                writer.memory.add(f"Note {len(waits)}.")
                waits.append(time.perf_counter() - asked)
                time.sleep(0.02)
        return {
            "store_megabytes": round(database.stat().st_size / 10**6),
            "forgets": forgets,
            "verified": sum(each.result().verified for each in under_way),
            "all_forgets_seconds": round(time.perf_counter() - began, 2),
            "writes": len(waits),
            "median_write_seconds": round(statistics.median(waits), 3),
            "slowest_write_seconds": round(max(waits), 3),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--forgets", type=int, default=24)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        figures = measure(Path(root), arguments.megabytes, arguments.forgets)
    print(json.dumps(figures))
    return int(figures["slowest_write_seconds"] >= 1)


if __name__ == "__main__":
    sys.exit(main())
