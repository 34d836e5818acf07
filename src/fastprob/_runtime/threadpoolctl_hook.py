"""Make the pool known to threadpoolctl as soon as that is imported, without importing it ourselves."""

import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

import fastprob
from fastprob._native import runtime
from fastprob._runtime import settings


def register_pool() -> None:
    if "threadpoolctl" in sys.modules:
        import threadpoolctl  # Waits, should another thread be half-way through importing it.

        _register_with(threadpoolctl)
    else:
        sys.meta_path.insert(0, _Finder())


def _register_with(threadpoolctl: Any) -> None:
    class Controller(threadpoolctl.LibController):
        user_api = internal_api = "fastprob"
        filename_prefixes = ("libfastprob",)

        def get_num_threads(self) -> int:
            return settings.get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            settings.set_num_threads(max(num_threads, 1))

        def get_version(self) -> str:
            return fastprob.__version__

        def set_additional_attributes(self) -> None:
            self.architecture = runtime.get_tier()

    threadpoolctl.register(Controller)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _register_with(module)


class _Finder:
    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "threadpoolctl" else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec
