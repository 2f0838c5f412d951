"""Records an owner's answer. It is made under the run's lock, so of an answer and its deadline, one wins."""

from counterfoil.kernel.caller import Caller
from counterfoil.kernel.errors import Conflict, Forbidden, Invalid
from counterfoil.kernel.waiter import Deferred, Waiter
from counterfoil.runs.contract.questions import AnswerQuestion, QuestionView
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.handlers.question_views import find_question
from counterfoil.runs.handlers.wait import root_wait
from counterfoil.runs.state.entries import QuestionAnswered
from counterfoil.runs.storage.writer import edit_run


def answer(
    runtime: Runtime, caller: Caller, waiter: Waiter, request: AnswerQuestion
) -> QuestionView | Deferred[QuestionView]:
    def view() -> QuestionView:
        with runtime.store.read(caller) as tx:
            return find_question(tx, request.id)

    listed = view()
    with runtime.store.write(caller) as tx, edit_run(tx, runtime.keys, listed.run) as writer:
        question = writer.run.questions[listed.id]
        if writer.run.accepted.owner != caller.id or caller.via == "run":
            hint = "Locally, name them with --as."
            raise Forbidden("not_the_owner", f"Only {listed.owner} can answer {listed.id}.", hint)
        if question.state == "expired" or (question.state == "pending" and tx.now >= question.asked.expires_at):
            raise Conflict("question_expired", f"{listed.id} has expired.", "The model is told that nobody answered.")
        if question.state != "pending" or listed.state == "cancelled":
            state = listed.state if question.state == "pending" else question.state
            raise Conflict("question_closed", f"{listed.id} is already {state}.", "It is answered once.")
        text = _chosen(request.text, writer.contents.json(question.asked.content)["choices"])
        writer.add(QuestionAnswered(call=listed.call, question=listed.id, answer=writer.put_text(text)), caller)
        writer.signal(by=caller)
        in_mid_call = writer.run.calls[listed.call].stage == "running"
    if request.detach or in_mid_call:  # A call that is running may have a next question for this caller.
        return view()
    return root_wait(runtime, waiter, listed.run, observed=True).after_signal("answer", view)


def _chosen(text: str, choices: list[str]) -> str:
    if not choices or text in choices:
        return text
    alike = {choice for choice in choices if choice.strip().casefold() == text.strip().casefold()}
    if len(alike) != 1:
        raise Invalid("not_a_choice", "That is not one of the choices.", f"Answer with one of: {'; '.join(choices)}")
    return alike.pop()
