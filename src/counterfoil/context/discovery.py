"""Finds a project's instructions and skills."""

from collections.abc import Sequence

from counterfoil.context.file_reader import FileReader
from counterfoil.context.instructions import find_instructions
from counterfoil.context.skills import find_skills
from counterfoil.context.sources import Discovered
from counterfoil.project.folder import Folder
from counterfoil.project.settings import INSTRUCTION_FILES


def discover(folder: Folder, instruction_files: Sequence[str] = INSTRUCTION_FILES) -> Discovered:
    """Equal text gives an equal result, wherever the project is and however its files were saved.

    Raises `Invalid` for a file outside the project or one that may hold secrets, a repeated skill name, or a limit.
    """
    reading = FileReader(folder)
    instructions = find_instructions(reading, folder.working, instruction_files)
    skills = find_skills(reading)
    warnings = tuple(dict.fromkeys(reading.warnings))
    return Discovered(
        instructions=instructions, skills=skills, warnings=warnings, files=reading.files, bytes=reading.bytes
    )
