"""The site's reference of public names, from their docstrings."""

import inspect

from mkdocs.structure.files import File, Files

import fastdiff

PLACE = "<!-- generated: names -->"


def public_names() -> dict[str, dict[str, object]]:
    """Each public module, and what it offers by name."""
    offered = {name: getattr(fastdiff, name) for name in fastdiff.__all__}
    modules = {"fastdiff": {name: it for name, it in offered.items() if not inspect.ismodule(it)}}
    for module in filter(inspect.ismodule, offered.values()):
        modules[module.__name__] = {name: getattr(module, name) for name in module.__all__}
    return modules


def on_files(files: Files, config) -> Files:
    for module, names in public_names().items():
        entries = "".join(f"\n::: {module}.{name}\n" for name in names)
        files.append(File.generated(config, f"api/{module}.md", content=f"# {module}\n{entries}"))
    return files


def table(module: str, names: dict[str, object]) -> str:
    rows = (
        f"| [`{name}`][{module}.{name}] | {(it.__doc__ or ' ').splitlines()[0]} |\n"
        for name, it in names.items()
    )
    return f"\n## {module}\n\n| Name | Summary |\n|---|---|\n{''.join(rows)}"


def on_page_markdown(markdown: str, **_) -> str:
    if PLACE not in markdown:
        return markdown
    return markdown.replace(PLACE, "".join(table(*item) for item in public_names().items()))
