"""The example projects that ship in the package."""

from pathlib import Path

from counterfoil.project.atomic_write import write_atomically

_EXAMPLES = Path(__file__).with_name("examples")


def write_example(name: str, directory: Path) -> tuple[list[str], list[str]]:
    """Copy an example, overwriting nothing. Returns the files that were written, and those already there."""
    written, kept = [], []
    for source in sorted((_EXAMPLES / name).rglob("*")):
        if source.is_file() and "__pycache__" not in source.parts:
            path = source.relative_to(_EXAMPLES / name)
            try:
                write_atomically(directory / path, [source.read_bytes()], replace=False, make_parents=True, mode=0o666)
                written.append(path.as_posix())
            except FileExistsError:
                kept.append(path.as_posix())
    return written, kept
