"""Every public name has a docstring that names its arguments and has an example."""

import inspect
import re

import pytest

from scripts.site.names import public_names

PUBLIC = {
    f"{module}.{name}": it for module, names in public_names().items() for name, it in names.items()
}
AS_IN_TORCH = {"forward", "reset_parameters", "extra_repr"}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_its_arguments_and_an_example(name):
    text = PUBLIC[name].__doc__ or ""
    arguments = set(inspect.signature(PUBLIC[name]).parameters)
    assert arguments - set(re.findall(r"^ +\**(\w+):", text, re.M)) == set()
    assert ">>> " in text


@pytest.mark.parametrize("name", [name for name, it in PUBLIC.items() if inspect.isclass(it)])
def test_the_methods_of_a_public_class_have_docstrings(name):
    methods = {key: it for key, it in vars(PUBLIC[name]).items() if inspect.isroutine(it)}
    bare = {key for key, it in methods.items() if key[0] != "_" and not it.__doc__}
    assert bare - AS_IN_TORCH == set()
