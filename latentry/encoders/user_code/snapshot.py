"""Hash everything that a callable can reach: its weights, its settings and the user's code.

The walk follows closure cells, default and partial arguments, `self`, and the globals and modules
that the code names. Objects are taken apart by pickle's protocol, but nothing is pickled: a pickle
would depend on line numbers, devices and which objects happen to be shared.
"""

import functools
import gc
import inspect
import io
import os
import re
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

from latentry.encoders.keras.digest import keras_digest
from latentry.encoders.user_code.code import Names, canonical_code, names_in
from latentry.encoders.user_code.ownership import is_library
from latentry.ingest.natives import to_array
from latentry.support.digests import digest_arrays, digest_bytes

_MAX_OBJECTS = 500_000
_MAX_DEPTH = 100

_SCALARS = (type(None), bool, int, float, complex, str, bytes, type(...))
_ARRAY_LIBRARIES = {"numpy", "torch", "jax", "jaxlib", "tensorflow", "keras"}
_DEVICE = re.compile(r"(cpu|cuda|gpu|mps|tpu|xpu)(:[0-9]+)?")
_LOOKUPS_BY_STRING = {"getattr", "globals", "vars", "eval"}
_ENVIRONMENT = {"environ", "getenv"}
# Library classes that a deterministic encoder's outputs cannot depend on, but which differ between
# processes: devices, synchronisation, output, random generators and bookkeeping.
_IGNORED_CLASSES = {
    *("device", "Device", "Sharding", "Mesh", "lock", "RLock", "Condition", "Event", "Executor"),
    *("Logger", "tqdm", "Generator", "RandomState", "Random", "ReferenceType", "_abc_data"),
    *("FlaxId", "_ModuleInternalState", "TraceState", "_TorchDynamoContext"),
}
_KERAS_BOOKKEEPING = {"name", "built", "trainable", "history", "optimizer", "loss", "call", "build"}


@dataclass(frozen=True)
class Node:
    """One object: what it is, and the objects that it holds."""

    label: str
    children: Mapping[str, "Node"] = field(default_factory=dict)

    @functools.cached_property
    def digest(self) -> str:
        parts = sorted((key, child.digest) for key, child in self.children.items())
        return digest_bytes(ascii((self.label, parts)).encode())


def stable_part(first: Node, second: Node) -> Node:
    """Drop what differs between two snapshots, such as an encoder's call counter or log."""
    if first.digest == second.digest:
        return first
    if first.label != second.label:
        return Node("changes with each call")
    keys = first.children.keys() & second.children.keys()
    return Node(first.label, {k: stable_part(first.children[k], second.children[k]) for k in keys})


class Snapshot:
    """The state that some objects can reach, at one moment.

    Attributes:
        root: The tree of that state.
        libraries: The packages that the state and the code come from.
        hidden: Descriptions of whatever was reached but could not be inspected.
        wrappers: The objects of libraries that wrap a function, such as those of `jax.jit`.
    """

    def __init__(self, function: Any, *others: Any) -> None:
        self.libraries: set[str] = set()
        self.hidden: set[str] = set()
        self.wrappers: list[Any] = []
        # The package that defines the encoder is the user's own, even if it is installed.
        entry = inspect.unwrap(function)
        self._own_package = _package(entry.__module__) if isinstance(entry, FunctionType) else None
        self._folder = _folder_of(entry)
        self._seen: dict[Any, tuple[Any, Node]] = {}  # holds each object, so that no id is reused
        self._depth = 0
        self.root = self._node("encoder", dict(enumerate((function, *others))))

    def _node(self, label: str, members: Mapping[Any, Any], names: Names | None = None) -> Node:
        return Node(label, {str(key): self._visit(members[key], names) for key in list(members)})

    def _visit(self, value: Any, names: Names | None = None, private: bool = False) -> Node:
        """Return an object's node.

        Args:
            value: Any object.
            names: What the code that refers to it mentions. Only those parts of a module count.
            private: It is in a library's private attribute. Ids and names are kept there, so only
                arrays and objects count.
        """
        if isinstance(value, PurePath):
            value = str(value)
        if self._folder and type(value) is str and f"{value}/".startswith(self._folder):
            value = value[len(self._folder) :]  # so that a copy of the project is the same encoder
        if type(value) in _SCALARS:
            is_device = isinstance(value, str) and _DEVICE.fullmatch(value)
            return Node("" if private or is_device else _scalar(value))
        key = id(value), names if isinstance(value, ModuleType) else private
        if key not in self._seen:
            if len(self._seen) > _MAX_OBJECTS or self._depth > _MAX_DEPTH:
                return self._cannot_inspect("state that is too large or nested too deeply")
            self._seen[key] = value, Node("cycle")
            self._depth += 1
            self._seen[key] = value, self._expand(value, names, private)
            self._depth -= 1
        return self._seen[key][1]

    def _expand(self, value: Any, names: Names | None, private: bool) -> Node:
        if isinstance(value, ModuleType):
            return self._module(value, names)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return self._node("method", {"self": value.__self__, "function": value.__func__})
        if type(value) in (list, tuple, dict, set, frozenset):
            return self._collection(value, private)
        try:
            return self._object(value, private)
        except Exception:  # native objects refuse to be taken apart, each in its own way
            class_ = type(value)
            hidden = self._cannot_inspect(f"{_package(class_.__module__)}.{class_.__name__}")
            return Node(hidden.label, {"state": self._attributes(value)})

    def _collection(self, items: Any, private: bool) -> Node:
        if isinstance(items, Mapping):
            pairs = [(self._visit(k, None, private), v) for k, v in list(items.items())]
            # JAX reorders the dicts that it touches, so order counts only if keys cannot.
            unordered = type(items) is dict and len({k.digest for k, _ in pairs}) == len(pairs)
            nodes = {
                f"{'' if unordered else n} {k.digest}": self._visit(v, None, private)
                for n, (k, v) in enumerate(pairs)
            }
            return Node("mapping", nodes)
        if isinstance(items, set | frozenset):
            return Node(
                str(sorted(self._visit(item, None, private).digest for item in list(items)))
            )
        if not private and set(map(type, items)) <= {int, float}:  # weights, or a million indices
            return Node(digest_bytes(repr(list(items)).encode()))
        nodes = {str(n): self._visit(item, None, private) for n, item in enumerate(list(items))}
        return Node(f"{len(nodes)} items", nodes)

    def _module(self, module: ModuleType, names: Names | None) -> Node:
        if self._is_library(module.__name__):
            return Node(module.__name__)
        used = names.every if names and not names.every & _LOOKUPS_BY_STRING else vars(module)
        return self._node("module", _named(vars(module), used), names)

    def _function(self, function: FunctionType) -> Node:
        code, scope = function.__code__, function.__globals__
        cells = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable is not assigned yet
                cells[name] = cell.cell_contents
        if self._is_library(scope.get("__name__")):
            # A decorator, such as `jax.vmap`, holds the user's function.
            wrapped = getattr(function, "__wrapped__", None) or list(cells.values())
            label = f"{_package(scope['__name__'])}.{code.co_name}"
            return Node(label, {"wraps": self._visit(wrapped, None, private=True)})
        names = names_in(code)
        if names.every & _ENVIRONMENT:
            self._cannot_inspect("environment variables")
        used = scope if names.globals & {"globals", "eval"} else names.globals
        members = {**_named(scope, used), **cells, **_imported(names, scope)}
        members["<defaults>"] = function.__defaults__, function.__kwdefaults__
        members["<attributes>"] = _named(vars(function), vars(function))
        return self._node(canonical_code(code), members, names)

    def _class(self, class_: type) -> Node:
        if self._is_library_class(class_):
            return Node(f"{_package(class_.__module__)}.{class_.__qualname__}")
        members: dict[str, Any] = {"<bases>": class_.__bases__}
        for name, member in vars(class_).items():
            if isinstance(member, property):
                members[name] = member.fget
            elif isinstance(member, staticmethod | classmethod):
                members[name] = member.__func__
            elif isinstance(member, functools.cached_property):
                members[name] = member.func
            elif callable(member) or not (
                name.startswith("__") or inspect.isdatadescriptor(member)
            ):
                members[name] = member
        return self._node("class", members)

    def _object(self, value: Any, private: bool) -> Node:
        class_ = type(value)
        inherited = {(_package(base.__module__), base.__name__) for base in class_.__mro__}
        packages, is_library = {package for package, _ in inherited}, self._is_library_class(class_)
        if is_library and (_IGNORED_CLASSES & {name for _, name in inherited} or _is_output(value)):
            return Node("")
        if packages & _ARRAY_LIBRARIES and hasattr(class_, "__array__"):
            # A JAX random key refuses to become an array, but holds one.
            if (array := to_array(getattr(value, "_base_array", value))).dtype.hasobject:
                return self._visit(array.tolist())
            return Node(f"{array.dtype.name} {digest_arrays([array])}")
        parts = {"class": self._visit(class_)}
        if ("keras", "Layer") in inherited:
            return Node(keras_digest(value), parts | {"layer": self._keras_layer(value)})
        if is_library and callable(value) and "__wrapped__" in dir(value):  # such as `jax.jit`
            self.wrappers.append(value)
            held = [value.__wrapped__, *_cached_results(value)]
            return Node("wrapper", parts | {"wraps": self._visit(held)})
        if isinstance(value, dict | list | tuple | set | deque):
            parts["items"] = self._collection(value, private)
        elif is_library and "tensorflow" in packages and hasattr(value, "signatures"):
            parts["graph"] = self._cannot_inspect("a TensorFlow graph")
            return Node("object", parts | {"variables": self._visit(list(value.variables))})
        elif ("torch", "Module") in inherited:  # scripted and quantised weights are in native code
            parts["weights"] = self._visit(dict(value.state_dict(keep_vars=True)))
            if ("torch", "ScriptModule") in inherited:
                graph = self._cannot_inspect("a TorchScript graph")
                return Node("script", {"weights": parts["weights"], "graph": graph})
        elif is_library:
            if isinstance(reduced := value.__reduce_ex__(4), str):  # a built-in function
                return Node(reduced)
            arguments, state = reduced[1], reduced[2] if len(reduced) > 2 else None
            parts["native"] = self._visit((arguments, None if type(state) is dict else state))
        return Node("object", parts | {"state": self._attributes(value)})

    def _attributes(self, value: Any) -> Node:
        """Return the node of an object's attributes, whatever its `__getstate__` leaves out."""
        state: Any = object.__getstate__(value)
        state, slots = state if isinstance(state, tuple) else (state, {})
        is_library = self._is_library_class(type(value))
        nodes = {
            name: self._visit(member, None, private=is_library and name.startswith("_"))
            for name, member in {**(state or {}), **slots}.items()
        }
        return Node("attributes", nodes)

    def _keras_layer(self, layer: Any) -> Node:
        """Return what `keras_digest` misses: the user's code and attributes in any sublayer."""
        nodes = {}
        for number, inner in enumerate(layer._flatten_layers()):
            public = {name for name in vars(inner) if name[0] != "_"} - _KERAS_BOOKKEEPING
            if self._is_library_class(type(inner)):
                public &= {"function", "arguments", "activation"}
            members = {"<class>": type(inner), **_named(vars(inner), public)}
            nodes[str(number)] = self._node("layer", members)
        return Node("layers", nodes)

    def _cannot_inspect(self, what: str) -> Node:
        self.hidden.add(what)
        return Node(what)

    def _is_library(self, module: object) -> bool:
        """Return whether a module is a library, and note it for the lineage if so."""
        if (package := _package(module)) == self._own_package or not is_library(package):
            return False
        if package not in sys.stdlib_module_names:
            self.libraries.add(package)
        return True

    def _is_library_class(self, class_: type) -> bool:
        if class_.__module__ == "builtins":  # which a class that `exec` defined also claims
            return not any(isinstance(member, FunctionType) for member in vars(class_).values())
        return self._is_library(class_.__module__)


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _folder_of(function: Any) -> str | None:
    """Return the folder of the file that defines a callable, with a final slash."""
    function = function.func if isinstance(function, functools.partial) else function
    module = sys.modules.get(getattr(function, "__module__", ""))
    file = getattr(module, "__file__", None)
    return f"{os.path.dirname(os.path.abspath(file))}/" if file else None


def _scalar(value: Any) -> str:
    return digest_bytes(value) if isinstance(value, bytes) else repr(value)


def _named(scope: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Pick these names from a namespace, except Python's own, such as `__file__`."""
    return {name: scope[name] for name in sorted(names) if name in scope and name[:2] != "__"}


def _imported(names: Names, scope: Mapping[str, Any]) -> dict[str, Any]:
    """Return the modules that a function imports in its body."""
    package = scope.get("__package__")
    return {
        f"import {name}": sys.modules.get(f"{package}.{name}".rstrip(".")) or sys.modules.get(name)
        for name in names.imports
    }


def _cached_results(wrapper: Any) -> list[Any]:
    """Return what a `functools.cache` holds, which is often lazily loaded weights."""
    if not hasattr(wrapper, "cache_parameters") or is_library(wrapper.__module__):
        return []
    return [held for held in gc.get_referents(wrapper) if held is not vars(wrapper)]


def _is_output(value: Any) -> bool:
    """Return whether an object is a stream that is written to, such as a log."""
    return isinstance(value, io.TextIOBase) and (value.closed or value.writable())
