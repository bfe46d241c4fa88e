"""Express an estimator's state in the types that `skops.io` can store.

skops restores neither a frozenset nor a dict whose keys are objects, and fitted models contain
both. Containers and this package's objects therefore become nested lists. Classes, functions and
arrays stay as they are, so skops still audits them.
"""

from dataclasses import dataclass, field
from typing import Any

from sklearn.base import BaseEstimator

_MAPPINGS = {cls.__name__: cls for cls in (dict, frozendict)}
_COLLECTIONS = {cls.__name__: cls for cls in (list, tuple, set, frozenset)}


class PlainStateEstimator(BaseEstimator):
    """An estimator whose state is a tree of lists."""

    def __getstate__(self) -> dict[str, Any]:
        encoder = _StateEncoder()
        return {name: encoder.encode(value) for name, value in super().__getstate__().items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        instances: list[Any] = []
        super().__setstate__({name: _decode(node, instances) for name, node in state.items()})


@dataclass
class _StateEncoder:
    """Converts a value to itself or to ``[tag, ...]``; a repeated object becomes a reference."""

    indices: dict[int, int] = field(default_factory=dict)

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if cls in _MAPPINGS.values():
            return [cls.__name__, self.encode(list(value)), self.encode(list(value.values()))]
        if cls in _COLLECTIONS.values():
            return [cls.__name__, *map(self.encode, value)]
        if cls.__module__.partition(".")[0] != __package__ or isinstance(value, BaseEstimator):
            return value
        if isinstance(value, tuple):
            return ["namedtuple", cls, *map(self.encode, value)]
        if id(value) in self.indices:
            return ["reference", self.indices[id(value)]]
        self.indices[id(value)] = len(self.indices)
        return ["object", cls, {name: self.encode(x) for name, x in vars(value).items()}]


def _decode(node: Any, instances: list[Any]) -> Any:
    if type(node) is not list:
        return node
    match node:
        case ["reference", index]:
            return instances[index]
        case ["object", cls, attributes]:
            instances.append(instance := object.__new__(cls))
            vars(instance).update({name: _decode(x, instances) for name, x in attributes.items()})
            return instance
        case ["namedtuple", cls, *items]:
            return tuple.__new__(cls, [_decode(item, instances) for item in items])
    tag, *items = node
    items = [_decode(item, instances) for item in items]
    return (
        _MAPPINGS[tag](zip(*items, strict=True)) if tag in _MAPPINGS else _COLLECTIONS[tag](items)
    )
