"""Properties of every name that the package exports."""

import inspect

import pytest

import psychobayes as pb


@pytest.mark.parametrize("name", pb.__all__)
def test_signatures_are_available_to_notebooks(name):
    """Annotations that name a lazily imported module must not be evaluated."""
    exported = getattr(pb, name)
    is_container = inspect.isclass(exported) or inspect.ismodule(exported)
    members = inspect.getmembers(exported, inspect.isfunction) if is_container else []
    if inspect.isfunction(exported):
        members = [(name, exported)]
    for _, function in members:
        assert isinstance(inspect.signature(function), inspect.Signature)
