"""The private modules that pickles of format 1 name. Where one is gone, importing it gives a stand-in."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

# Each public module, and the private ones whose classes and functions it exports under the same names.
_PUBLIC_HOMES = {
    "fastprob": """
        _any_model _constant _distribution _judging _judging.evaluate _judging.outcomes _judging.report
        _kernels _kernels.elementwise _kernels.losses _kernels.normalize _kernels.selection
        _knn _knn.base _knn.classifiers _knn.records _linear _linear.estimator
        _lists _lists.conformal _lists.embedding _mlp _mlp.classifier
        _neighbors _neighbors.index _tree _tree.classifier
    """,
    "fastprob.dask": "dask._knn dask._linear",
}
_HOMES = {module: home for home, modules in _PUBLIC_HOMES.items() for module in modules.split()}
# A private class, of which the migration needs only the attributes.
_PRIVATE_CLASSES = {"Records": SimpleNamespace}


class _AliasImporter:
    """Comes last on `sys.meta_path`, so that it sees only the modules that do not exist."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package != "fastprob" or inner not in _HOMES:
            return None
        return ModuleSpec(name, self, loader_state=_HOMES[inner], is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        def look_up(name: str) -> Any:
            home = import_module(spec.loader_state)
            if name not in home.__all__ and name not in _PRIVATE_CLASSES:
                raise AttributeError(f"module {spec.name!r} has no attribute {name!r}")
            return _PRIVATE_CLASSES.get(name) or getattr(home, name)

        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = look_up
        return module

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> None:
    sys.meta_path.append(_AliasImporter())
