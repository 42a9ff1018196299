"""Names modules, and gives their parameters and buffers owners. It keeps none of them alive."""

import collections
import dataclasses
import functools
import weakref
from typing import Any

import torch
from torch.nn import Module

from layermem import _api, _core
from layermem._api import Role
from layermem._torch import hidden, native, tensors

# Each wrapper's class, and the attribute that holds what it wraps.
WRAPPERS = {
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "DeepSpeedEngine": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "OptimizedModule": "_orig_mod",
    "ActivationWrapper": "_checkpoint_wrapped_module",
    "_FabricModule": "_forward_module",
    "Wrapper": "_export_root",  # torch.export leaves it to the garbage collector
}
# A search for parents goes through every object, so a program that makes modules in each step gets only a few.
MOST_SEARCHES_OF_A_CLASS = 8
# A new module is looked for in so many of the oldest models, and as many of the newest.
MOST_SEARCHED_ROOTS = 16


def wrapped(module: Module) -> Module | None:
    attributes = (WRAPPERS[kind.__name__] for kind in type(module).__mro__ if kind.__name__ in WRAPPERS)
    return next((module._modules[name] for name in attributes if name in module._modules), None)


def unwrapped(module: Module) -> Module:
    inner = wrapped(module)
    return module if inner is None else unwrapped(inner)


def class_name(module: Module) -> str:
    kind = type(module)
    if kind.__module__.startswith("torch.jit"):
        return str(getattr(module, "original_name", kind.__name__))
    # fully_shard makes a class from FSDPModule and the module's own.
    return kind.__bases__[-1].__name__ if kind.__bases__[0].__name__ == "FSDPModule" else kind.__name__


def has_weights(module: Module) -> bool:
    return any(m._parameters.values() or m._buffers.values() for m in module.modules())


@dataclasses.dataclass(eq=False)
class Root:
    module: weakref.ref[Module]
    name: str
    given: bool
    members: list[weakref.ref[Module]] = dataclasses.field(default_factory=list)
    children: list[int] = dataclasses.field(default_factory=list)  # as they were when it was last named
    weights: list[int] = dataclasses.field(default_factory=list)
    contents: tuple[bytes, bytes] | None = None  # those two, as the native code lists them
    owned: list[int] = dataclasses.field(default_factory=list)
    wrapped_roots: list["Root"] = dataclasses.field(default_factory=list)  # models that were named before it
    has_packed_weights: bool = False
    declared_in_step: int = 0

    def has_weights(self) -> bool:
        return bool(self.weights or self.has_packed_weights) or any(root.has_weights() for root in self.wrapped_roots)


@dataclasses.dataclass
class Known:
    module: weakref.ref[Module]
    name: str
    layer: int
    root: Root
    largest_input: int = -1
    compiled: bool = False


class Models:
    def __init__(self) -> None:
        self.roots: list[Root] = []
        self.described: dict[int, int] = {}  # the layers of the modules that need no Python around their calls
        self.data_parallel: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.gathered: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
        self.loose_layer = _api.layer("(weights)")
        self._known: dict[int, Known] = {}
        self._known_after_sweep = 0
        self._dead: list[weakref.ref[Module]] = []  # of roots
        self._names: set[str] = set()
        self._numbers: collections.Counter[str] = collections.Counter()  # of a class's names; none below is free
        self._searches: collections.Counter[str] = collections.Counter()
        self._native = native.functions()

    def known(self, module: Module) -> Known | None:
        return self.with_id(id(module))

    def with_id(self, key: int) -> Known | None:
        known = self._known.get(key)
        return known if known is not None and known.module() is not None and known.root.module() is not None else None

    def add(self, module: Module, given: bool = False) -> Known:
        """Names a module. Unless it is given, it may be part of a model that is never called, as in Lightning."""
        self._drop_dead_roots()
        if (inner := wrapped(module)) is not None:
            known = self.add(inner, given)
            return self.known(module) or self._register(module, known.name, known.root)
        if not given and self.known(module) is None:
            few = MOST_SEARCHED_ROOTS
            for root in self.roots[:few] + self.roots[max(few, len(self.roots) - few) :]:
                self.declare(root)
        if not given and self.known(module) is None:
            name = class_name(module)
            self._searches[name] += 1 if has_weights(module) else MOST_SEARCHES_OF_A_CLASS
            if self._searches[name] <= MOST_SEARCHES_OF_A_CLASS:
                self._add_root(unwrapped(_top_of(module, _parents(_core.find(Module)))), given)
        if self.known(module) is None:
            self._add_root(module, given)
        known = self._known[id(module)]
        known.root.given |= given
        return known

    def add_replica(self, replica: Module, original: Module) -> None:
        known = self.known(original) or self.add(original)
        reference = weakref.ref(replica, functools.partial(self._known.pop, id(replica)))
        self._known[id(replica)] = Known(reference, known.name, known.layer, known.root)

    def add_others(self, holding: set[int] | None = None) -> None:
        """Names the models that have not been called; or only those with one of the parameters in `holding`."""
        self.declare_all()
        modules = [module for module in _core.find(Module) if "_modules" in vars(module)]
        parents = _parents(modules)
        for module in (unwrapped(module) for module in modules if id(module) not in parents):
            real = {p._cdata for p in module.parameters() if type(p).__name__ != "FakeTensor" and not p.is_meta}
            if any(not self._native.owner(p) for p in (real if holding is None else real & holding)):
                self._add_root(module, False)

    def declare(self, root: Root) -> None:
        """Declares its weights again, and names it again if a module or a tensor of it has been replaced."""
        for inner in root.wrapped_roots:
            self.declare(inner)
        contents = _core.module_contents(root.members)
        if (
            contents
            and contents == root.contents
            and not native.call_with_all(self._native.declare_weights, contents[1])
        ):
            return
        children, weights = self._contents(root)
        pointers = [tensor._cdata for tensor in weights]
        changed = children != root.children or pointers != root.weights
        if changed and any(
            _is_stand_in(p) for member in root.members if (m := member()) is not None for p in m._parameters.values()
        ):
            return
        if changed or native.call_with_all(self._native.declare_weights, pointers) != 0:
            self._name(root)

    def declare_all(self) -> None:
        self._drop_dead_roots()
        for root in self.roots:
            self.declare(root)

    def weights_of(self, root: Root) -> list[torch.Tensor]:
        return self._contents(root)[1]

    def _contents(self, root: Root) -> tuple[list[int], list[torch.Tensor]]:
        children: list[Module | None] = []
        held: list[torch.Tensor | None] = []
        for reference in root.members:
            if (module := reference()) is not None:
                children += module._modules.values()
                held += module._parameters.values()
                held += module._buffers.values()
        weights = [part for tensor in held if tensor is not None for part in tensors.held_by(tensor)]
        return list(map(id, children)), weights

    def _add_root(self, module: Module, given: bool) -> None:
        if self.known(module) is not None:
            return
        name = base = class_name(module)
        while name in self._names:
            self._numbers[base] += 1
            name = f"{base}#{self._numbers[base] + 1}"
        self._names.add(name)
        self.roots.append(Root(weakref.ref(module, self._dead.append), name, given))
        self._name(self.roots[-1])

    def _drop_dead_roots(self) -> None:
        if not self._dead:
            return
        self._dead.clear()
        self._numbers.clear()
        for root in [root for root in self.roots if root.module() is None]:
            self.roots.remove(root)
            self._names.remove(root.name)
            self._disown(root)
        self._sweep_known()

    def _sweep_known(self) -> None:
        for key in [key for key in self._known if self.with_id(key) is None]:
            del self._known[key]
            self.described.pop(key, None)
        self._known_after_sweep = len(self._known)

    def _disown(self, root: Root) -> None:
        native.call_with_all(self._native.forget, root.owned)
        root.owned, root.members, root.wrapped_roots = [], [], []

    def _register(self, module: Module, name: str, root: Root) -> Known:
        known = self.known(module)
        if known is None or known.name != name:
            layer = _api.layer(name, class_name(module) if wrapped(module) is None else "")
            # A built-in callback, as a module may die where torch.compile would look at one in Python.
            reference = weakref.ref(module, functools.partial(self.described.pop, id(module)))
            known = self._known[id(module)] = Known(reference, name, layer, root)
            self.described.pop(id(module), None)
        if isinstance(module, torch.nn.parallel.DistributedDataParallel):
            self.data_parallel[id(module)] = module
        return known

    def _name(self, root: Root) -> None:
        self._disown(root)
        if len(self._known) > 2 * self._known_after_sweep:
            self._sweep_known()
        visited: set[int] = set()
        owners: dict[int, int] = {}  # by address: tied weights may be different tensors

        def visit(module: Module, name: str, above: tuple[int, ...]) -> None:
            known = self.known(module)
            if known is not None and known.root is not root and known.root.module() is module:
                root.wrapped_roots.append(known.root)
                return
            if id(module) not in visited and (known is None or known.root is root):
                visited.add(id(module))
                root.members.append(self._register(module, name, root).module)
            parameters = [(key, tensor) for key, tensor in module._parameters.items() if not _is_stand_in(tensor)]
            for key, tensor in (*parameters, *module._buffers.items()):
                if tensor is not None:
                    self._own(root, tensor, key, _api.layer(name), owners)
            root.has_packed_weights |= hidden.declare_packed(module, _api.layer(name.removesuffix("._packed_params")))
            inner = wrapped(module)
            for key, child in module._modules.items():
                if child is not None and id(child) not in above:
                    visit(child, name if child is inner else f"{name}.{key}", (*above, id(child)))

        if (module := root.module()) is not None:
            visit(module, root.name, (id(module),))
        root.children, weights = self._contents(root)
        root.weights = [tensor._cdata for tensor in weights]
        root.contents = _core.module_contents(root.members)

    def _own(self, root: Root, tensor: torch.Tensor, name: str, layer: int, owners: dict[int, int]) -> None:
        if tensor._cdata in self.gathered:
            return
        pointers = [part._cdata for part in tensors.held_by(tensor)]
        for pointer in pointers:
            if self._native.owner(pointer) in (_api.OUTSIDE, self.loose_layer):
                address = self._native.address(pointer)
                self._native.set_owner(pointer, owners.setdefault(address, layer) if address else layer, Role.WEIGHT)
                root.owned.append(pointer)
        native.call_with_all(self._native.declare_weights, pointers)
        if not torch.nn.parameter.is_lazy(tensor):
            tensors.describe(layer, name, vars(tensor).get("ds_tensor", tensor), Role.WEIGHT)
            if not (tensor.is_cpu or tensor.is_meta or tensor.is_cuda or tensor.is_xpu):  # other_gpus.py has those
                _api.notice(
                    f"tensors on {tensor.device.type} are not recorded, only those on the host and on NVIDIA's GPUs"
                )


def _is_stand_in(parameter: object) -> bool:
    """torch.func.functional_call puts other tensors in the place of parameters, for one call."""
    return parameter is not None and not isinstance(parameter, torch.nn.Parameter)


def _parents(modules: list[Module]) -> dict[int, Module]:
    """By the id of the child. A graph that torch.compile has captured shares its modules with their real parent."""
    ordered = sorted(modules, key=lambda module: not isinstance(module, torch.fx.GraphModule))
    return {id(child): module for module in ordered for child in vars(module).get("_modules", {}).values()}


def _top_of(module: Module, parents: dict[int, Module]) -> Module:
    while id(module) in parents:
        module = parents.pop(id(module))
    return module
