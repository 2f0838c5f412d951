"""Seeded histories of everything that users do, with three invariants checked after every step.

SAFETY_SEEDS=50 tries more of them.
"""

import os
import random
import re
from collections import Counter
from contextlib import suppress

import pytest

from counterfoil import Approval, Conflict, NotFound
from counterfoil.testing import LoopbackProvider, call
from tests.support.forking import killed_at
from tests.support.shop_tools import find_refund

USERS = ("ann", "bob")
TOPICS = ("harbour", "orchard", "glacier")
STEPS = 60
PROMPT = re.compile(r"^(?P<user>\w+) asks: (?P<verb>\w+) (?P<subject>\S+) \((?P<mark>[^)]*)\)$")


def is_large(arguments):
    return arguments["amount"] > 100


class Simulation:
    """What is true in the world is kept here, apart from the store, and the model repeats every secret that it sees."""

    def __init__(self, shop, provider, seed):
        self.shop, self.provider, self.random = shop, provider, random.Random(seed)
        self.clock = shop.stop_the_clock()
        shop.stock(approval=Approval(group="managers", when=is_large), reconcile=find_refund)
        agent = {"tools": ["refund", "knowledge.search"], "memory": True, "max_history_bytes": 5_000}
        shop.configure(provider=provider, agent=agent)
        provider.script = self.model
        shop.users.add("manager", group=["managers"])
        self.readers = {}
        """Who may be sent each secret sentence."""
        self.documents, self.memories, self.marks = {}, {}, {}
        self.knowingly = Counter()
        """For each order, how often a repeat was asked for by someone who could see the first refund."""
        self.backup, self.unrecorded, self.done = None, set(), Counter()
        for user in USERS:
            shop.users.add(user)
        for topic in TOPICS:
            self.documents[topic] = text = self.secret(f"The {topic} plan is", USERS)
            shop.knowledge.add([str(shop.write(f"{topic}.md", text))], allow=["everyone"])

    def words(self, count):
        return " ".join("".join(self.random.choices("bcdfgklmnprstvz", k=7)) for _ in range(count))

    def secret(self, opening, readers):
        text = f"{opening} {self.words(8)}."
        self.readers[text] = set(readers)
        return text

    def model(self, request):
        place, asked = max((n, found) for n, m in enumerate(request.messages) if (found := PROMPT.match(m.text)))
        made = [each for message in request.messages[place:] for each in message.calls]
        subject, answer = asked["subject"], " ".join(text for text in self.readers if text in request.text) or "Done."
        if asked["verb"] == "search":
            return answer if made or "no longer read" in request.text else call("knowledge_search", query=subject)
        if asked["verb"] == "chat" or len(made) >= 2:
            return answer
        shown = [each.result for each in request.calls if each.arguments.get("order") == subject]
        saw_it = any("refunded" in result or "Not sent" in result for result in shown)
        if saw_it and (asked["verb"] != "repeat" or any("refunded" in each.result for each in made)):
            return answer
        self.knowingly[subject] += saw_it
        return call("refund", order=subject, amount=500 if subject.endswith("large") else 5)

    def request(self):
        user, thread = self.random.choice(USERS), self.random.choice("ab")
        verb = self.random.choice(["refund", "refund", "repeat", "search", "search", "chat"])
        order = f"{user}-{thread}-{self.random.choice(['small', 'large'])}"
        subject = self.random.choice(TOPICS) if verb in ("search", "chat") else order
        prompt = f"{user} asks: {verb} {subject} ({self.words(5)})"
        self.asked_again(prompt)
        return user, {"prompt": prompt, "thread": thread}

    def asked_again(self, prompt):
        """A restore loses later refunds from the record, so a person who asks anew has asked for another."""
        if (asked := PROMPT.match(prompt)) and asked["subject"] in self.unrecorded:
            self.knowingly[asked["subject"]] += 1

    def some_run(self):
        user = self.random.choice(USERS)
        runs = sorted(self.shop.as_user(user).runs.list().items, key=lambda run: (run.created_at, run.prompt))
        return user, self.random.choice(runs) if runs else None

    def run(self):
        user, request = self.request()
        self.shop.as_user(user).run(**request)

    def kill(self):
        user, request = self.request()
        with suppress(Conflict):
            id = self.shop.as_user(user).runs.start(**request).id
            killed_at(self.random.randint(1, 12), self.shop.root, "runs.wait", {"id": id}, now=self.clock(), user=user)
            self.clock.advance("2m")  # Past the tool's time-out, so that "not found" can be believed.
            self.shop.as_user(user).runs.wait(id)

    def fork(self):
        user, run = self.some_run()
        if run:
            self.asked_again(run.prompt)
            self.shop.as_user(user).runs.fork(run.id, at=self.random.choice([0, None]))

    def decide(self):
        manager = self.shop.as_user("manager")
        for approval in sorted(manager.approvals.list().items, key=lambda each: each.created_at):
            if approval.arguments is None or self.random.random() < 0.2:
                manager.approvals.deny(approval.id, reason="No")
                self.shop.runs.wait(approval.run)
            else:
                self.knowingly[approval.arguments["order"]] += any(each.identical for each in approval.like_calls)
                manager.approvals.approve(approval.id)

    def cancel_what_is_held(self):
        for run in self.shop.runs.list(state="held").items:
            self.shop.runs.cancel(run.id)

    def share(self):
        topic, readers = self.random.choice(TOPICS), self.random.sample(USERS, self.random.randint(0, 2))
        audience = {"allow": [f"user:{each}" for each in readers]} if readers else {"private": True}
        self.shop.knowledge.share(f"{topic}.md", **audience)
        self.readers[self.documents[topic]] = set(readers)

    def remember(self):
        user = self.random.choice(USERS)
        text = self.secret(f"My {self.random.choice(TOPICS)} password is", [user])
        self.memories[self.shop.as_user(user).memory.add(text).id] = user, text

    def forget(self):
        if self.memories:
            id = self.random.choice(list(self.memories))
            user, text = self.memories.pop(id)
            before = self.stored_memories()
            self.shop.as_user(user).memory.forget(id)
            self.readers[text] = set()
            gone = before.keys() - self.stored_memories().keys()
            assert [before[each] for each in gone if text not in before[each]] == []

    def erase(self):
        _, run = self.some_run()
        if run and (asked := PROMPT.match(run.prompt)):
            for kept in self.shop.runs.erase(run.id).kept:  # Such as the run that a fork got its prompt from.
                self.shop.runs.erase(kept.id)
            self.marks[asked["mark"]] = run.id

    def back_up(self):
        file = self.shop.backup(str(self.shop.root / f"backup-{self.done.total()}.zip")).file
        self.backup = file, set(self.memories), len(self.shop.effects())

    def restore(self):
        if self.backup:
            file, memories, refunds = self.backup
            self.shop.restore(file, overwrite=True)
            self.memories = {id: memory for id, memory in self.memories.items() if id in memories}
            self.unrecorded |= {each["order"] for each in self.shop.effects()[refunds:]}

    def stored_memories(self):
        return {each.id: each.text for user in USERS for each in self.shop.as_user(user).memory.list(limit=999).items}

    def step(self):
        weights = {self.run: 9, self.kill: 2, self.fork: 2, self.decide: 3, self.cancel_what_is_held: 2, self.share: 2}
        weights |= {self.remember: 2, self.forget: 2, self.erase: 1, self.back_up: 1, self.restore: 1}
        (action,) = self.random.choices(list(weights), list(weights.values()))
        self.clock.advance("1s")
        self.provider.requests.clear()
        with suppress(Conflict, NotFound):  # Such as a thread that is busy, or a fork of what was erased.
            action()
            self.done[action.__name__] += 1
        return action.__name__

    def check(self):
        refunds = Counter(each["order"] for each in self.shop.effects())
        assert {order: count for order, count in refunds.items() if count > 1 + self.knowingly[order]} == {}
        for request in self.provider.requests:
            (user,) = {found["user"] for message in request.messages if (found := PROMPT.match(message.text))}
            closed = [text[-40:-1] for text, readers in self.readers.items() if user not in readers]
            assert [text for text in (*closed, *self.marks) if text in request.text] == []
        assert self.memories.keys() <= self.stored_memories().keys()


@pytest.mark.parametrize("seed", range(int(os.environ.get("SAFETY_SEEDS", 2))))
def test_no_history_pays_twice_leaks_or_loses_a_memory(shop, seed):
    with LoopbackProvider() as provider:
        simulation, steps = Simulation(shop, provider, f"{seed} {shop.database_url is None}"), []
        for _ in range(STEPS):
            steps.append(simulation.step())
            simulation.check()

    assert shop.effects(), steps
    assert provider.refusals == []
    assert shop.verify().ok
