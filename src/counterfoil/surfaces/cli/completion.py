"""Shell completion. The shell asks this program at each Tab, so what it offers is never out of date."""

from __future__ import annotations

from typing import TYPE_CHECKING

from counterfoil.app import registry

if TYPE_CHECKING:
    from counterfoil.app.contract import Completion, CompletionScript

# Each passes the words up to the cursor. When nothing is offered, the shell completes a file's name.
_SCRIPTS = {
    "bash": """\
_counterfoil() {
    local IFS=$'\\n'
    COMPREPLY=($(compgen -W "$(counterfoil --complete "${COMP_WORDS[@]:1:COMP_CWORD}")" -- "${COMP_WORDS[COMP_CWORD]}"))
}
complete -o default -F _counterfoil counterfoil
""",
    "zsh": """\
_counterfoil() {
    local -a offered
    offered=(${(f)"$(counterfoil --complete "${(@)words[2,CURRENT]}")"})
    compadd -a offered || _files
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }
compdef _counterfoil counterfoil
""",
    "fish": """\
function __counterfoil
    set -l current (commandline -ct)
    set -l offered (counterfoil --complete (commandline -opc)[2..] "$current")
    set -q offered[1]; and printf '%s\\n' $offered; or __fish_complete_path "$current"
end
complete -c counterfoil -f -a '(__counterfoil)'
""",
}


def script(request: Completion) -> CompletionScript:
    from counterfoil.app.contract import CompletionScript

    return CompletionScript(script=_SCRIPTS[request.shell])


def candidates(words: list[str], typed: str, previous: str | None) -> list[str]:
    """What `typed` may become. `words` are the arguments before it that are neither flags nor common flags' values."""
    if not words:
        return [] if typed.startswith("-") else [*registry.WORDS, *registry.NOUNS]
    noun, *rest = words
    if noun in registry.WORDS:
        operation = registry.find(registry.WORDS[noun].operation)
    elif noun in registry.NOUNS and not rest:
        return list(registry.operations_of(noun))
    elif noun in registry.NOUNS and rest[0] in registry.operations_of(noun):
        operation = registry.operations_of(noun)[rest.pop(0)]
    else:
        return []

    from counterfoil.surfaces.cli.arguments import choices_of, parser_for

    actions, fields = parser_for(operation)._actions, operation.request.model_fields
    taking = [action for action in actions if previous in action.option_strings and action.nargs != 0]
    if not taking and typed.startswith("-"):
        return [flag for action in actions for flag in action.option_strings]
    taking = taking or [action for action in actions if not action.option_strings][len(rest) :]
    return choices_of(fields[taking[0].dest]) if taking and taking[0].dest in fields else []
