"""PreToolUse and PostToolUse command hooks, in Claude Code's settings format.

Hooks come only from the file that counterfoil.toml names, and are read live. They can restrict a call, and never
waive an approval. A PreToolUse hook that gives no clear answer denies the call, and a PostToolUse hook that gives none
withholds the result. An outcome names a hook by its digest, and never holds its command.
"""

from counterfoil.tools.hooks.runner import WITHHELD, HookOutcome, Hooks, load_hooks, results_hooked

__all__ = ["WITHHELD", "HookOutcome", "Hooks", "load_hooks", "results_hooked"]
