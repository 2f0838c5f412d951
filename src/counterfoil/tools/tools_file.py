"""Runs a project's tools.py, and runs it again when it changes."""

import inspect
import sys
import threading
import traceback
from types import ModuleType
from typing import Any

from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.ids import new_id
from counterfoil.kernel.text import decode_text
from counterfoil.project.folder import Folder
from counterfoil.tools.python import PythonTool, declared
from counterfoil.tools.secret_masking import masked

TOOLS_FILE = "tools.py"


class ToolsFile:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._module_name = new_id("counterfoil_tools")
        self._loading = threading.RLock()
        self._source: bytes | None = None
        self._tools: list[PythonTool[..., Any]] = []
        self._on_path = False

    def tools(self) -> list[PythonTool[..., Any]]:
        with self._loading:
            source = self._folder.read_bytes(TOOLS_FILE)
            if source != self._source:
                self._tools = [] if source is None else self._load(source)
                self._source = source
            return self._tools

    def close(self) -> None:
        sys.modules.pop(self._module_name, None)
        if self._on_path and str(self._folder.root) in sys.path:
            sys.path.remove(str(self._folder.root))
        self._on_path, self._source, self._tools = False, None, []

    def _load(self, source: bytes) -> list[PythonTool[..., Any]]:
        if str(self._folder.root) not in sys.path:
            sys.path.append(str(self._folder.root))  # So that it can import its neighbours, and shadows nothing.
            self._on_path = True
        text, path = decode_text(source, TOOLS_FILE), str(self._folder.root / TOOLS_FILE)
        module = sys.modules[self._module_name] = ModuleType(self._module_name)
        module.__file__ = path
        made: list[PythonTool[..., Any]] = []
        collecting = declared.set(made)
        try:
            # Compiled from the bytes just read: cached bytecode misses an edit of equal length within one second.
            exec(compile(text, path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise _explained(error, path) from error
        finally:
            declared.reset(collecting)
        top_level = [each for each in made if _is_top_level(each, module)]
        named = [value for value in vars(module).values() if isinstance(value, PythonTool)]
        return list(dict.fromkeys([*top_level, *named]))


def _is_top_level(tool: PythonTool[..., Any], module: ModuleType) -> bool:
    function = tool.function
    return inspect.isfunction(function) and function.__module__ == module.__name__ and "." not in function.__qualname__


def _explained(error: BaseException, path: str) -> Invalid:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    if isinstance(error, SyntaxError) and error.filename == path:
        lines.append(error.lineno)
    place = f"{TOOLS_FILE}, line {lines[-1]}," if lines else TOOLS_FILE
    cause = error.msg if isinstance(error, SyntaxError) else masked(str(error))
    hint = f"Correct it. To see the whole traceback: python {TOOLS_FILE}"
    if isinstance(error, ModuleNotFoundError):
        hint = f"Install {error.name} in the environment that runs Counterfoil, or correct the import."
    return Invalid("tools_import_failed", f"{place} raised {type(error).__name__}: {cause}", hint)
