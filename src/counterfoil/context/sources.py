"""The records of the instructions and skills that discovery finds in a project folder."""

from counterfoil.kernel.contract import Record


class Instructions(Record):
    path: str
    """From the project's root, with forward slashes."""
    text: str


class Skill(Record):
    name: str
    description: str
    path: str
    body: str


class Discovered(Record):
    instructions: tuple[Instructions, ...]
    """In the order that the model reads them."""
    skills: tuple[Skill, ...]
    """By name."""
    warnings: tuple[str, ...]
    files: int
    bytes: int
    """What was read to find all this, which the run's ledger is charged."""
