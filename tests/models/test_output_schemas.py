import json

import pytest

from counterfoil.models.formats.output_schemas import for_anthropic, for_openai
from counterfoil.project.model_settings import ModelSettings
from tests.models.conversation import CITY, Conversation

TREE = CITY | {"properties": {"city": {"$ref": "#/$defs/node"}}}
TREE["$defs"] = {"node": {"type": "array", "items": {"$ref": "#/$defs/node"}}}


def holding(schema):
    return CITY | {"properties": {"city": schema}}


def test_the_schema_is_asked_for_and_also_told_since_some_servers_ignore_the_request(api):
    request = json.loads(Conversation(ModelSettings(api=api, model="m"), output_schema=CITY).user("Hi").body)
    if api == "anthropic":
        told, asked = request["system"][0]["text"], request["output_config"]["format"]
    elif api == "openai-responses":
        told, asked = request["instructions"], request["text"]["format"]
    else:
        told, asked = request["messages"][0]["content"], request["response_format"]["json_schema"]
    assert told.startswith("Be brief.\n\n")
    assert json.loads(told[told.index("{") :]) == asked["schema"] == CITY


@pytest.mark.parametrize(
    ("schema", "strict"),
    [
        (CITY, True),
        (TREE, True),
        (CITY | {"required": []}, False),
        (holding({"type": "object", "properties": {}}), False),
        (holding({"oneOf": [{"type": "string"}]}), False),
        (holding(True), False),
    ],
)
def test_openai_is_asked_to_be_strict_only_about_a_schema_that_it_would_accept(schema, strict):
    assert for_openai(schema) == {"name": "answer", "schema": schema, "strict": strict}


def test_openai_is_not_asked_for_an_answer_that_is_not_an_object():
    assert for_openai({"type": "array"}) is None


def test_anthropic_gets_closed_objects_without_the_constraints_that_it_refuses():
    schema = {"type": "object", "properties": {"minimum": {"type": "integer", "minimum": 1}}}
    closed = {"type": "object", "properties": {"minimum": {"type": "integer"}}, "additionalProperties": False}
    assert for_anthropic(schema) == closed


@pytest.mark.parametrize(
    "schema", [TREE, {"type": "object"}, holding({}), CITY | {"additionalProperties": True}, CITY | {"required": ["x"]}]
)
def test_anthropic_is_not_asked_to_enforce_what_it_cannot_express(schema):
    assert for_anthropic(schema) is None


def test_anthropic_gets_literals_without_a_type_and_only_plain_ones():
    assert for_anthropic(holding({"type": ["string", "null"], "enum": ["a", None]})) == holding({"enum": ["a", None]})
    assert for_anthropic(holding({"enum": [["a"]]})) is None


def test_definitions_that_are_each_used_twice_are_not_followed_down_every_path():
    def pair(number):
        names = ["city", "twin"]
        return CITY | {"properties": {name: {"$ref": f"#/$defs/{number}"} for name in names}, "required": names}

    schema = pair(0) | {"$defs": {str(number): pair(number + 1) for number in range(60)} | {"60": CITY}}
    assert for_anthropic(schema) == schema
