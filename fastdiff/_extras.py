"""Packages that only some features need."""

from importlib import import_module
from types import ModuleType

_EXTRAS = {"ogb": "chem", "rdkit": "chem", "optuna": "tune"}


class MissingExtra(ImportError):
    """An optional package is not installed."""


def require(module: str) -> ModuleType:
    """Imports `module`, or raises with the command that installs it."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise MissingExtra(
            f"this needs {package}, which is not installed; in a checkout of fastdiff, "
            f'`pip install ".[{_EXTRAS[package]}]"` adds it'
        ) from None
