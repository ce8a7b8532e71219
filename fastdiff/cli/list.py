"""`fastdiff list`."""

import typer


def list_names() -> None:
    """List the data sets and models."""
    from fastdiff.data import DATASETS
    from fastdiff.models._registry import MODELS

    for title, registry in (("Data sets", DATASETS), ("Models", MODELS)):
        typer.echo(title)
        for name, entry in registry.items():
            typer.echo(f"  {name:<21}{entry.summary}")
