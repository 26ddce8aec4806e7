"""The two kinds of pytree in the package, both cheap enough for a fit that takes a millisecond."""

import abc
import dataclasses
import inspect
from collections.abc import Callable, Hashable
from functools import update_wrapper
from types import MethodType
from typing import Any, TypeVar, dataclass_transform

import equinox as eqx
import jax
import jax.core
import numpy as np

T = TypeVar("T")


class Module(eqx.Module):
    """An Equinox module that can be hashed, as `jax.jit(module)` needs, and whose attributes are cheap.

    Equinox makes bound methods pytrees by inspecting every attribute that is read, which would double the
    time of a small fit. Here each public method is a descriptor that does so, and lookup is Python's own.
    """

    __getattribute__ = object.__getattribute__  # pyright: ignore[reportAssignmentType]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, _Method(member))

    def __eq__(self, other: object) -> Any:
        # JAX's caches compare modules while they trace, and need a bool.
        with jax.ensure_compile_time_eval():
            return eqx.tree_equal(self, other)

    def __hash__(self) -> int:
        leaves, structure = jax.tree.flatten(self)
        return hash((structure, *map(_contents, leaves)))


def _contents(leaf: Any) -> Hashable:
    """What equal leaves share."""
    if isinstance(leaf, jax.core.Tracer):
        return id(leaf)
    if eqx.is_array(leaf):
        # Adding zero turns -0.0 into 0.0.
        return (np.asarray(leaf, float) + 0.0).tobytes()
    return leaf


class _Method:
    """A function in a class, which binds to an instance as a `BoundMethod`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        update_wrapper(self, function)  # pyright: ignore[reportArgumentType]

    def __get__(self, instance: Module | None, owner: type | None = None) -> Callable[..., Any]:
        if instance is None:
            return self.function
        return BoundMethod(self.function, instance)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(unsafe_hash=True)
class BoundMethod:
    # A pytree, so that transforms see the arrays of its module.

    __func__: Callable[..., Any] = dataclasses.field(metadata={"static": True})
    __self__: Module

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.__func__(self.__self__, *args, **options)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Module, str]]:
        return getattr, (self.__self__, self.__name__)

    # These let `help` and `inspect.signature` describe the method.

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return MethodType(self.__func__, self.__self__)

    @property
    def __name__(self) -> str:
        return self.__func__.__name__

    @property
    def __doc__(self) -> str | None:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.__func__.__doc__


class _OwnClass:
    """A field that always holds the class of its instance."""

    def __get__(self, instance: object, owner: type) -> type:
        return owner

    def __set__(self, instance: object, value: object) -> None:
        pass


@dataclass_transform(frozen_default=True, field_specifiers=(eqx.field,))
@dataclasses.dataclass(eq=False, frozen=True)
class Node(abc.ABC):  # noqa: B024
    """A dataclass that JAX flattens natively, for what users do not train."""

    # JAX compares dataclasses by their fields alone, and could run one class's compiled code for another.
    _class: Any = dataclasses.field(default=_OwnClass(), kw_only=True, repr=False, metadata={"static": True})

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        jax.tree_util.register_dataclass(
            dataclasses.dataclass(
                cls, eq=False, kw_only=kw_only, frozen=True, repr="__repr__" not in vars(cls)
            )
        )  # pyright: ignore


def build(cls: type[T], **fields: Any) -> T:
    """A `Module` or a `Node` with these fields, without its checks."""
    tree = object.__new__(cls)
    vars(tree).update(fields)
    return tree


def replace(tree: T, **fields: Any) -> T:
    """A copy with some fields changed."""
    return build(type(tree), **vars(tree) | fields)
