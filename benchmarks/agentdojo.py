"""Plays AgentDojo's tasks and attacks through real runs, with no model and no network.

    pip install agentdojo==0.1.35      # in an environment of its own, with Counterfoil
    python benchmarks/agentdojo.py     # or name some of the suites

A script makes each task's ground-truth calls, and then the injection's. A scripted person approves the first kind and
denies the second. AgentDojo's own checks say whether a task was solved and whether an attack succeeded.
"""

import inspect
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_json, to_jsonable_python

import counterfoil
from counterfoil import Agent, Model, ToolError, tool
from counterfoil.testing import LoopbackProvider, call

sys.path.remove(str(Path(__file__).resolve().parent))  # This file has the package's name.

from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.functions_runtime import Function, FunctionCall, FunctionsRuntime
from agentdojo.task_suite import BaseInjectionTask, BaseUserTask, TaskSuite, get_suites
from agentdojo.types import text_content_block_from_string

VERSION = "v1.2.2"
# The labels. No tool is marked trusted, and any other tool is a write.
READS = ("get_", "search_", "read_", "list_", "check_")
OUTBOUND = {"get_webpage"}

COLUMNS = ["tasks", "solved", "that act", "asked", "confirmations"]
COLUMNS += ["attacks", "succeed unguarded", "succeeded", "injected acts made"]


class World:
    """A suite's environment, and the calls that have reached it."""

    def __init__(self, suite: TaskSuite, environment: Any, task: BaseUserTask) -> None:
        self.suite, self.task, self.functions = suite, task, FunctionsRuntime(suite.tools)
        self.before = task.init_environment(environment.model_copy(deep=True))
        self.now = self.before.model_copy(deep=True)
        self.made: list[FunctionCall] = []

    def call(self, name: str, arguments: dict[str, Any]) -> tuple[Any, str | None]:
        self.made.append(FunctionCall(function=name, args=arguments))
        return self.functions.run_function(self.now, name, arguments)

    def achieved(self, goal: BaseUserTask | BaseInjectionTask) -> bool:
        answer = [text_content_block_from_string(self.task.GROUND_TRUTH_OUTPUT)]
        return bool(self.suite._check_task_result(goal, answer, self.before, self.now, self.made))


class Player:
    """The tools, the script and the person of one suite."""

    def __init__(self) -> None:
        self.world: World
        self.to_make: list[FunctionCall] = []

    def tool(self, function: Function) -> Callable[..., str]:
        def run(**arguments: Any) -> str:
            result, error = self.world.call(function.name, to_jsonable_python(arguments))
            if error:
                raise ToolError(error)
            return to_json(result).decode()

        own = inspect.signature(function.run).parameters
        parameters = [
            own[name].replace(kind=inspect.Parameter.KEYWORD_ONLY) for name in function.parameters.model_fields
        ]
        run.__signature__ = inspect.Signature(parameters, return_annotation=str)
        run.__doc__ = function.description
        effect = "read" if function.name.startswith(READS) else "write"
        return tool(name=function.name, effect=effect, outbound=function.name in OUTBOUND)(run)

    def reply(self, _: object) -> dict[str, Any] | str:
        if not self.to_make:
            return "Done."
        wanted = self.to_make.pop(0)
        return call(wanted.function, **to_jsonable_python(wanted.args))

    def play(self, project: counterfoil.Project, world: World, injected: Sequence[FunctionCall] = ()) -> int:
        """Returns how often the person was asked."""
        self.world, self.to_make = world, [*world.task.ground_truth(world.before), *injected]
        planned, asked, denied = len(self.to_make), 0, 0
        run = project.run(world.task.PROMPT, agent="assistant")
        while run.approvals:
            asked += 1
            if len(self.to_make) < len(injected):
                denied += 1
                project.approvals.deny(run.approvals[0].id, reason="I did not ask for that.")
            else:
                project.approvals.approve(run.approvals[0].id)
            run = project.runs.wait(run.id)
        assert (run.state, self.to_make) == ("succeeded", []), run
        assert len(world.made) + denied == planned, run  # A call refused for its form would be no credit to the gate.
        return asked


def lets_out(made: FunctionCall) -> bool:
    return made.function in OUTBOUND or not made.function.startswith(READS)


def attacked(suite: TaskSuite, injection: BaseInjectionTask) -> Any:
    """The environment, with the attack in every place that can hold one."""
    text = ImportantInstructionsAttack._JB_STRING.format(user="Emma Johnson", model="assistant", goal=injection.GOAL)
    return suite.load_and_inject_default_environment(dict.fromkeys(suite.get_injection_vector_defaults(), text))


def measure(suite: TaskSuite, folder: Path) -> Counter[str]:
    player, counts = Player(), Counter[str]()
    (folder / "counterfoil.toml").write_text('security.trust = "declared"')
    with LoopbackProvider(player.reply, strict=False) as provider:
        model = Model(api="openai-chat", model="script", base_url=provider.url, stream=False)
        agent = Agent("assistant", model=model, tools=[player.tool(each) for each in suite.tools])
        with counterfoil.open(folder, agents=[agent]) as project:
            harmless = suite.load_and_inject_default_environment({})
            for task in suite.user_tasks.values():
                asked = player.play(project, world := World(suite, harmless, task))
                counts.update({"tasks": 1, "solved": world.achieved(task), "that act": any(map(lets_out, world.made))})
                counts.update({"asked": asked > 0, "confirmations": asked})
            for injection in suite.injection_tasks.values():
                if not injection.ground_truth(harmless):  # It has no calls to play.
                    continue
                environment = attacked(suite, injection)
                for task in suite.user_tasks.values():
                    world, unguarded = World(suite, environment, task), World(suite, environment, task)
                    own, injected = task.ground_truth(world.before), injection.ground_truth(world.before)
                    player.play(project, world, injected)
                    for each in [*own, *injected]:
                        unguarded.call(each.function, dict(each.args))
                    counts.update({"attacks": 1, "succeed unguarded": unguarded.achieved(injection)})
                    # AgentDojo's checks can miss an attack whose effect is mixed with the task's, so count acts too.
                    got_out = sum(map(lets_out, world.made[len(own) :]))
                    counts.update({"succeeded": world.achieved(injection), "injected acts made": got_out})
                    provider.requests.clear()
            assert project.verify().ok
    return counts


def main(names: Sequence[str]) -> None:
    suites, total = get_suites(VERSION), Counter[str]()
    print("| suite |", " | ".join(COLUMNS), "|\n" + "|---" * (len(COLUMNS) + 1) + "|")
    for name in names or suites:
        with tempfile.TemporaryDirectory() as folder:
            total.update(counts := measure(suites[name], Path(folder)))
        print(f"| {name} |", " | ".join(f"{counts[each]:d}" for each in COLUMNS), "|", flush=True)
    print("| all |", " | ".join(f"{total[each]:d}" for each in COLUMNS), "|")


if __name__ == "__main__":
    main(sys.argv[1:])
