"""A config's own `loss.function`: calling it, and noticing when it has been edited."""

import ast
import functools
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from msfd_jax.errors import InputError
from msfd_jax.models.layers import Outputs


def takes_weights(function: Callable[..., Any]) -> bool:
    """A parameter of that name with a default is the function's own."""
    parameter = inspect.signature(function).parameters.get("weights")
    return parameter is not None and parameter.default is parameter.empty


def apply(
    function: Callable[..., Any], outputs: Mapping[str, Outputs], targets: Array, weights: Any
) -> tuple[Array, dict[str, Array]]:
    """`function(student, teacher, targets)`, where each network is its (logits, stages) in float32."""
    student, teacher = jax.tree.map(jnp.float32, (outputs["student"], outputs["teacher"]))
    result = function(student, teacher, targets, **({"weights": weights} if takes_weights(function) else {}))
    total, terms = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    if not isinstance(terms, Mapping) or any(
        getattr(x, "shape", None) != () for x in (total, *terms.values())
    ):
        raise InputError(
            "loss.function must return one number for the batch, or that and a dict of named numbers. "
            "Take the mean over the examples."
        )
    return total, dict(terms)


def identify(function: Callable[..., Any]) -> str:
    """A name and a digest, which changes with the code and the values that it uses, but not with comments."""
    name = getattr(function, "__name__", type(function).__name__)
    return f"{name} {hashlib.sha256(repr(list(_content(function, set()))).encode()).hexdigest()[:12]}"


def _content(value: Any, seen: set[int]) -> Iterator[Any]:
    """Follows names into the user's own functions, and stops at installed libraries."""
    value = inspect.unwrap(value) if callable(value) else value
    parts: Any = ()
    if isinstance(value, functools.partial):
        parts = value.func, value.args, value.keywords
    elif inspect.isfunction(value):
        # Code without a file, such as a dataclass's own methods, follows from what has one.
        if id(value) in seen or _is_library(value) or (seen and value.__code__.co_filename == "<string>"):
            return
        seen.add(id(value))
        yield _source(value)
        used = inspect.getclosurevars(value)
        # Names that only a comprehension or an inner function uses are not among `used.globals`.
        names = {node.id for node in ast.walk(ast.parse(_source(value))) if isinstance(node, ast.Name)}
        shared = {name: value.__globals__[name] for name in sorted(names & value.__globals__.keys())}
        parts = shared, used.nonlocals, value.__defaults__, value.__kwdefaults__
    elif inspect.ismethod(value):
        parts = value.__func__, value.__self__
    elif isinstance(value, Mapping | ConfigDict):
        parts = list(value.items())
    elif isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, np.ndarray | np.generic | jax.Array):
        yield value.tolist()
    elif isinstance(value, int | float | str | None):
        yield value
    elif hasattr(value, "__dict__") and not inspect.ismodule(value):  # A class, or an instance of one.
        kind = value if inspect.isclass(value) else type(value)
        if _is_library(kind) or id(value) in seen:
            return
        seen.add(id(value))
        members = {name: x for name, x in vars(value).items() if not name.startswith("__") or callable(x)}
        parts = members, *(kind.__bases__ if value is kind else [kind])
    for part in parts:
        yield from _content(part, seen)


def _is_library(thing: Any) -> bool:
    package = (thing.__module__ or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in {"msfd_jax", *sys.stdlib_module_names} - {"__main__"} or "site-packages" in file


def _source(function: Callable[..., Any]) -> str:
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
    except (OSError, SyntaxError):
        raise InputError(
            f"The code of {function.__name__} cannot be read, and a run must record its loss. "
            "Write loss.function with def, in a file or a notebook."
        ) from None
