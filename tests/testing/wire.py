"""Requests written by hand in each API's own form, so that no code of ours stands between a test and a rule."""

import httpx2

PATHS = {"chat": "chat/completions", "responses": "responses", "messages": "messages"}
HI = {"role": "user", "content": "Hi"}
EMPTY = {"type": "object", "properties": {}}


def post(provider, api, history=(HI,), **fields):
    body = {"model": "m", "input" if api == "responses" else "messages": list(history)}
    body |= ({"max_tokens": 2000} if api == "messages" else {}) | fields
    url = f"{provider.url}/{PATHS[api]}"
    return httpx2.post(url, json=body, trust_env=False, verify=False)  # Plain HTTP: loading certificates is only slow.


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def tool(api, schema=EMPTY, name="f", **fields):
    if api == "messages":
        return {"name": name, "input_schema": schema, **fields}
    function = {"name": name, "parameters": schema, **fields}
    return {"type": "function", **({"function": function} if api == "chat" else function)}


def called(api, call_id="a", **fields):
    function = {"name": "pay", "arguments": '{"to": "Zo\\u00eb"}'}
    if api == "chat":
        return assistant(None, tool_calls=[{"id": call_id, "type": "function", "function": function}], **fields)
    if api == "responses":
        return {"type": "function_call", "call_id": call_id, **function}
    return assistant([{"type": "tool_use", "id": call_id, "name": "pay", "input": {"to": "Zoë"}}])


def result(api, call_id="a", text="receipt", **fields):
    if api == "chat":
        return {"role": "tool", "tool_call_id": call_id, "content": text}
    if api == "responses":
        return {"type": "function_call_output", "call_id": call_id, "output": text}
    return user([{"type": "tool_result", "tool_use_id": call_id, "content": text, **fields}])


def exchange(api, call_id="a"):
    return [called(api, call_id), result(api, call_id)]


def output(api, schema):
    named = {"name": "answer", "strict": True, "schema": schema}
    return {
        "chat": {"response_format": {"type": "json_schema", "json_schema": named}},
        "responses": {"text": {"format": {"type": "json_schema", **named}}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
    }[api]
