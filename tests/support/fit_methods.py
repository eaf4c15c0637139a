"""Enumerates the methods of a fit, so that a new one cannot escape the tests that call them all."""

import inspect
from annotationlib import Format


def find_methods(fit):
    """The public methods of a fit and of its plots that need no arguments, by name."""
    methods = {}
    for prefix, owner in (("", fit), ("plot.", fit.plot)):
        for name, _ in inspect.getmembers(type(owner), inspect.isfunction):
            method = getattr(owner, name)
            parameters = inspect.signature(method, annotation_format=Format.STRING).parameters
            optional = all(p.default is not p.empty for p in parameters.values())
            if optional and not name.startswith("_"):
                methods[prefix + name] = method
    return methods
