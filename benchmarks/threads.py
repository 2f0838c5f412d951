"""Measures the disk that a thread takes, and the time of its next turn, at 100 turns and at 1,000.

    python benchmarks/threads.py [--result-bytes N]

By default each turn is a short prompt and a short answer. With --result-bytes, each also calls a tool that writes and
returns that much, so that the history is cut again and again.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import counterfoil
from counterfoil import tool

LENGTHS = (100, 1_000)
SCRIPT = '["Noted, thank you."]'
SCRIPT_WITH_A_CALL = '[{ calls = [{ name = "stamp" }] }, "Noted, thank you."]'


def measure(turns: int, result_bytes: int) -> tuple[int, float]:
    """The bytes of the closed store, and the median seconds of its last 20 turns."""

    @tool
    def stamp() -> str:
        """Stamp the file."""
        return "x" * result_bytes

    with tempfile.TemporaryDirectory() as name:
        folder, times = Path(name), []
        script = SCRIPT_WITH_A_CALL if result_bytes else SCRIPT
        (folder / "counterfoil.toml").write_text(f'[models.default]\napi = "scripted"\nscript = {script}\n')
        with counterfoil.open(folder, tools=[stamp]) as project:
            for turn in range(turns):
                started = time.perf_counter()
                run = project.run(f"This is message {turn}.", thread="long")
                times.append(time.perf_counter() - started)
                assert run.state == "succeeded", run.detail
        return sum(file.stat().st_size for file in folder.glob(".counterfoil/*.db*")), statistics.median(times[-20:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--result-bytes", type=int, default=0)
    result_bytes = parser.parse_args().result_bytes
    (small, quick), (large, slow) = (measure(turns, result_bytes) for turns in LENGTHS)
    print(f"{'':20}{LENGTHS[0]:>10,}{LENGTHS[1]:>10,}{'ratio':>10}")
    print(f"{'Disk, MB':20}{small / 1e6:10.2f}{large / 1e6:10.2f}{large / small:10.1f}")
    print(f"{'The next turn, ms':20}{quick * 1e3:10.0f}{slow * 1e3:10.0f}{slow / quick:10.1f}")


if __name__ == "__main__":
    main()
