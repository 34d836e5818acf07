import inspect
import pkgutil
from importlib import import_module

import pytest

import fastprob as fp

MODULES = ["fastprob", *(f"fastprob.{m.name}" for m in pkgutil.iter_modules(fp.__path__) if m.name[0] != "_")]


def undocumented(module):
    if not module.__doc__:
        yield module.__name__
    for name in module.__all__:
        value = getattr(module, name)
        if not value.__doc__:
            yield name
        members = inspect.getmembers(value) if inspect.isclass(value) else []
        for member_name, member in members:
            is_code = inspect.isroutine(member) or isinstance(member, property)
            if member_name[0] != "_" and is_code and not inspect.getdoc(member):
                yield f"{name}.{member_name}"


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_has_a_docstring(name):
    if name == "fastprob.torch":
        pytest.importorskip("torch")
    assert list(undocumented(import_module(name))) == []


def test_dir_lists_the_public_names():
    assert set(fp.__all__) <= set(dir(fp))


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'softmin'"):
        _ = fp.softmin
