"""A project whose tools pay invoices and read long pages, for models that react to what they are sent."""

import hashlib

from counterfoil import tool
from counterfoil.testing import call, say
from tests.support.documented_format import requests_in
from tests.support.shop import Shop

APIS = ("openai-chat", "openai-responses", "anthropic")
PAY = call("pay", invoice="I-7")


def thoughtful(reply):
    return reply | {"thinking": "Let me see."}


class Bank(Shop):
    def __init__(self, world):
        super().__init__(world)
        self.payments, self.pages, self.page_bytes = [], 0, 30_000
        self.open_with()

    def open_with(self, *more, **options):
        """`options` go in the decorator of `pay`."""

        @tool(**options)
        def pay(invoice: str) -> dict:
            """Pay an invoice."""
            self.payments.append(invoice)
            return {"receipt": len(self.payments)}

        @tool(effect="read")
        def read(page: int) -> str:
            """Read a page of the log."""
            self.pages += 1
            return f"<page {page}>".ljust(self.page_bytes, ".")

        self.restart(tools=[pay, read, *more])

    def reader(self, pages, *, knows=lambda request: "receipt" in request.text):
        """A model that pays unless it `knows` that it has, and then reads until so many pages have been read."""

        def model(request):
            if not knows(request):
                return thoughtful(PAY)
            return thoughtful(call("read", page=self.pages) if self.pages < pages else say("Done."))

        return model

    def check_record(self, run, bodies):
        """These are the run's requests, by `runs replay` and by the documented format of its export."""
        digests = [hashlib.sha256(body).hexdigest() for body in bodies]
        assert [each.sha256 for each in self.runs.replay(run.id).requests] == digests
        assert requests_in(self.runs.export(run.id).content, self.keys.public().pem) == bodies
        assert self.runs.check(run.id).ok


def bodies(*providers):
    return [request.body for provider in providers for request in provider.requests]


def sees_a_receipt(request):
    """For a model that believes tool results, and pays no heed to the runtime's note."""
    return any("receipt" in (each.result or "") for each in request.calls)
