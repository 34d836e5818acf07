"""MkDocs hooks for the pages that docs/ does not hold: the README, the examples and the API reference."""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
MODULES = ["fastprob.metrics", "fastprob.plot", "fastprob.torch", "fastprob.dask"]

Page = tuple[str, str, str]  # The title, the path and the Markdown.


def example_pages() -> Iterator[Page]:
    for path in sorted(ROOT.glob("examples/*.py")):
        text = f"# examples/{path.name}\n\n```python\n{path.read_text(encoding='utf-8')}```\n"
        yield path.name, f"examples/{path.stem}.md", text


def api_pages() -> Iterator[Page]:
    """A page for the functions of `fastprob`, one for each of its classes, and one for each public module."""
    package = griffe.load("fastprob", search_paths=[ROOT / "src"], allow_inspection=False)

    def listing(title: str, paths: list[str]) -> str:
        return f"# {title}\n\n" + "\n".join(f"::: {path}" for path in paths)

    exported = [package[str(name)] for name in package.exports]
    yield (
        "Functions",
        "api/functions.md",
        listing("Functions", [one.path for one in exported if one.is_function]),
    )
    for one in exported:
        if one.is_class:
            yield one.name, f"api/{one.name}.md", f"::: {one.path}\n    options:\n      heading_level: 1"
    for path in MODULES:
        names = package[path.partition(".")[2]].exports
        yield path, f"api/{path}.md", listing(path, [f"{path}.{name}" for name in names])


def on_config(config: MkDocsConfig) -> None:
    for section, pages in ("API", api_pages()), ("Examples", example_pages()):
        config.nav.append({section: [{title: path} for title, path, _ in pages]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    readme = (ROOT / "README.md").read_text(encoding="utf-8").replace("](docs/", "](")
    for _, path, text in [("", "index.md", readme), *api_pages(), *example_pages()]:
        files.append(File.generated(config, path, content=text))


def on_page_markdown(markdown: str, **context: object) -> str:
    """Point each link to an example's source at its page."""
    return re.sub(r"\]\((?:\.\./)?examples/(\w+)\.py\)", r"](examples/\1.md)", markdown)
