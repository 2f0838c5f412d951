"""Reads a callable's parameters and return type as JSON Schemas, and turns JSON into its arguments."""

import inspect
import sys
from collections.abc import Callable
from functools import partial, reduce
from operator import or_
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from counterfoil.kernel.contract import problems
from counterfoil.tools.interface import Pending, ToolContext, ToolError
from counterfoil.tools.trust import DECIMAL_OUT

# These are often imported only for a type checker.
_OUR_NAMES = {"ToolContext": ToolContext, "counterfoil": SimpleNamespace(ToolContext=ToolContext)}


def unwrapped(function: Callable[..., Any]) -> tuple[Callable[..., Any], set[str]]:
    """The callable beneath any decorators and partials, and the names of the arguments that those partials fix."""
    fixed: set[str] = set()
    while isinstance(function := inspect.unwrap(function), partial):
        fixed.update(function.keywords)
        function = function.func
    return function, fixed


class Signature:
    """A function's parameters, as a schema and as a way to turn JSON into arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        signature, (inner, fixed) = inspect.signature(function), unwrapped(function)
        try:
            returns = _resolved(signature.return_annotation, inner)
        except NameError:
            returns = Any
        forms = get_args(returns) if get_origin(returns) in (Union, UnionType) else (returns,)
        self.may_defer = returns is Any or Pending in forms
        results = [each for each in forms if each is not Pending]
        if Pending in forms:
            returns = reduce(or_, results) if results else Any
        self.output_schema = _output_schema(returns)
        self.context: list[str] = []
        self.needs_deps = False
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for name, parameter in signature.parameters.items():
            if name in fixed:  # It may be a client or a key, which the model must neither see nor set.
                continue
            if name == "self" and parameter.annotation is parameter.empty:
                raise TypeError("it is a method, so take it from an instance of its class")
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"its parameter {name} cannot be passed by name")
            if context := _context_type(parameter, inner):
                self.context.append(name)
                self.needs_deps |= get_args(context) not in ((), (Any,), (NoneType,))
                continue
            # The field's own name is ours, since a parameter may be called `schema`, `json` or `_id`.
            field = f"field{len(fields)}"
            self._names[field] = name
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = (Annotated[_resolved(parameter.annotation, inner), Field(alias=name)], default)
        config = ConfigDict(extra="forbid", allow_inf_nan=False)
        self._model: type[BaseModel] = create_model("Arguments", __config__=config, **fields)
        self.schema = self._model.model_json_schema(schema_generator=_Untitled)
        del self.schema["title"]

    def prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        read = self._read(arguments)
        final = read.model_dump(mode="json", by_alias=True, warnings=False)
        # What runs is read back from what was shown, so a validator that changes it again would run something else.
        if self._read(self._given(final)) != read:
            raise ToolError("The arguments do not read back as they are shown, so they cannot be recorded faithfully.")
        return final

    def typed(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The recorded arguments, as the values that the function gets."""
        read = self._read(self._given(arguments))
        return {name: getattr(read, field) for field, name in self._names.items()}

    def keywords(self, ctx: ToolContext) -> dict[str, Any]:
        return self.typed(ctx.arguments) | dict.fromkeys(self.context, ctx)

    def _given(self, final: dict[str, Any]) -> dict[str, Any]:
        """Leave a default of None to apply by itself: `note: str = None` is common, and would not validate."""
        unset = {field.alias for field in self._model.model_fields.values() if field.default is None}
        return {name: value for name, value in final.items() if value is not None or name not in unset}

    def _read(self, arguments: dict[str, Any]) -> BaseModel:
        try:
            return self._model.model_validate(arguments)
        except ValidationError as error:
            raise ToolError(f"The arguments are not valid: {problems(error)}.") from None


class _Untitled(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        written = super().decimal_schema(schema)
        return written | DECIMAL_OUT if self.mode == "serialization" else written

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # A title only repeats the name, at the price of tokens in every request.


def _output_schema(returns: Any) -> dict[str, Any] | None:
    try:
        return TypeAdapter(returns).json_schema(mode="serialization", schema_generator=_Untitled) or None
    except PydanticUserError:
        return None


def _resolved(annotation: Any, function: Callable[..., Any]) -> Any:
    """Each annotation is resolved by itself, so that one which is not needed cannot spoil the others."""
    if annotation is inspect.Parameter.empty:
        return Any
    names = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
    holder = SimpleNamespace(__annotations__={"it": annotation})
    return get_type_hints(holder, _OUR_NAMES | names, include_extras=True)["it"]


def _context_type(parameter: inspect.Parameter, function: Callable[..., Any]) -> object:
    """`ToolContext` or `ToolContext[Deps]` if the parameter takes the call's context, and otherwise `None`."""
    try:
        hint = _resolved(parameter.annotation, function)
    except NameError:
        return ToolContext if parameter.name == "ctx" or "ToolContext" in str(parameter.annotation) else None
    if parameter.name == "ctx" and parameter.annotation is parameter.empty:
        return ToolContext
    return next((each for each in (hint, *get_args(hint)) if ToolContext in (each, get_origin(each))), None)
