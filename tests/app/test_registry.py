"""What must hold of every operation, whoever adds one."""

from keyword import iskeyword

import pytest

import counterfoil
from counterfoil.app import registry
from counterfoil.surfaces.cli.invoke import display_of

OPERATIONS = registry.operations().values()


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda each: each.name)
def test_an_operation_is_documented_displayed_and_takes_no_identity_from_its_request(operation):
    noun, verb = operation.name.split(".")
    fields = operation.request.model_fields

    assert isinstance(operation.example(), operation.request)
    assert [name for name, field in fields.items() if not field.description] == []
    assert fields.keys().isdisjoint({"owner", "tenant", "caller"})
    assert operation.request.model_config["extra"] == "forbid"
    assert callable(getattr(display_of(noun), f"on_{verb}"))


def test_the_client_has_a_method_for_each_verb_of_each_noun(sqlite_world):
    for operation in OPERATIONS:
        noun, verb = operation.name.split(".")
        owner = sqlite_world.project if noun == "project" else getattr(sqlite_world.project, noun)
        assert operation.exposure == "local" or callable(getattr(owner, verb + "_" * iskeyword(verb)))


def test_a_call_by_name_is_the_same_call_and_its_errors_never_echo_a_value(sqlite_shop):
    run = sqlite_shop.run("Refund A1")
    assert sqlite_shop.call("runs.show", id=run.id) == sqlite_shop.runs.show(id=run.id)

    for name, fields in (("runs.shw", {}), ("runs.list", {"owner": "SECRET"}), ("runs.list", {"limit": "SECRET"})):
        with pytest.raises(counterfoil.Invalid) as refusal:
            sqlite_shop.call(name, **fields)
        assert "SECRET" not in str(refusal.value)
