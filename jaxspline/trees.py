"""The two kinds of pytree in the package, both cheap enough for a fit that takes a millisecond."""

import abc
import dataclasses
from typing import Any, TypeVar, dataclass_transform

import equinox as eqx
import jax

T = TypeVar("T")


class Module(eqx.Module):
    """An Equinox module with ordinary bound methods. Equinox builds a module at every lookup of a method."""

    __getattribute__ = object.__getattribute__  # pyright: ignore[reportAssignmentType]

    def __hash__(self) -> int:
        # Equinox hashes the arrays themselves, which fails, and `jax.jit(module)` with it.
        leaves, structure = jax.tree.flatten(self)
        return hash((structure, *map(id, leaves)))


@dataclass_transform(frozen_default=True, field_specifiers=(eqx.field,))
class Node(abc.ABC):  # noqa: B024
    """A dataclass that JAX flattens natively, for what users do not train."""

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
