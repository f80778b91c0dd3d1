"""Write docs/reference.md from the source of every package. Nothing is imported.

uv run python docs/write_reference.py
"""

import textwrap
from collections.abc import Iterator
from pathlib import Path

import griffe

PACKAGES = Path(__file__).parents[1] / "packages"
REFERENCE = Path(__file__).with_name("reference.md")
WIDTH = 100
INDENT = "    "
# Other decorators, such as the guard's, change nothing for a caller.
SHOWN_DECORATORS = {"asynccontextmanager", "classmethod", "contextmanager", "staticmethod"}
INTRODUCTION = """\
<!-- docs/write_reference.py writes this page. To change it, change a docstring and run that. -->

# Reference

These are the public Python names. `help()` gives the whole docstring of each.
The [commands](commands.md), the [settings](recording.md#settings), the [routes](api.md),
the [pytest plug-ins](pytest.md) and the [stored formats](formats.md) are public too.
If a release changes any of them, the [changelog](../CHANGELOG.md) gives the upgrade step.
All else is private.
"""


def public_modules() -> list[griffe.Module]:
    """Load every package, and list its modules that have public names."""
    sources = sorted(PACKAGES.glob("*/src/*/__init__.py"))
    loader = griffe.GriffeLoader(search_paths=[path.parents[1] for path in sources])
    for path in sources:
        loader.load(path.parent.name)
    packages = loader.modules_collection.members.values()
    modules = [module for package in packages for module in public_tree(package)]
    return sorted((module for module in modules if module.exports), key=lambda module: module.path)


def public_tree(module: griffe.Module) -> Iterator[griffe.Module]:
    yield module
    for name, member in module.members.items():
        if isinstance(member, griffe.Module) and not name.startswith("_"):
            yield from public_tree(member)


def exports(module: griffe.Module) -> dict[str, griffe.Object]:
    """Find the definition of each name in a module's `__all__`."""
    names = sorted(map(str, module.exports or ()), key=str.casefold)
    return {name: definition(module.members[name]) for name in names}


def definition(member: griffe.Object | griffe.Alias) -> griffe.Object:
    return member.final_target if isinstance(member, griffe.Alias) else member


def summary(thing: griffe.Object) -> str:
    """Give the first paragraph of the docstring, on one line."""
    if thing.docstring is None:
        return ""
    return " ".join(thing.docstring.value.partition("\n\n")[0].split())


def type_text(annotation: str | griffe.Expr | None, owner: griffe.Object) -> str:
    """Write an annotation. An alias that only adds a check to a type gives way to that type."""
    if not isinstance(annotation, griffe.Expr):
        return str(annotation)
    parts = annotation.iterate(flat=True)
    return "".join(checked_type(part, owner) or str(part) for part in parts)


def checked_type(part: str | griffe.Expr, owner: griffe.Object) -> str | None:
    """Give the `T` of a name that is defined as `Annotated[T, ...]`."""
    if not isinstance(part, griffe.ExprName) or not part.canonical_path.startswith("spanloom"):
        return None
    try:
        value = owner.modules_collection[part.canonical_path].value
    except (KeyError, AttributeError):
        return None
    if isinstance(value, griffe.ExprSubscript) and str(value.left) == "Annotated":
        assert isinstance(value.slice, griffe.ExprTuple)
        return str(value.slice.elements[0])
    return None


def parameters(function: griffe.Function) -> Iterator[str]:
    kinds = griffe.ParameterKind
    given = list(function.parameters)
    for index, parameter in enumerate(given):
        earlier = {each.kind for each in given[:index]}
        later = {each.kind for each in given[index + 1 :]}
        is_keyword = parameter.kind is kinds.keyword_only
        if is_keyword and not earlier & {kinds.keyword_only, kinds.var_positional}:
            yield "*"
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind, "")
        text = stars + parameter.name
        if parameter.annotation is not None:
            text += f": {type_text(parameter.annotation, function)}"
        if parameter.default is not None and not stars:
            text += f" = {parameter.default}"
        yield text
        if parameter.kind is kinds.positional_only and parameter.kind not in later:
            yield "/"


def signature(function: griffe.Function) -> list[str]:
    """Write a function's `def`, with a line for each parameter if one line is too long."""
    names = [each.callable_path.rpartition(".")[2] for each in function.decorators]
    decorators = [f"@{name}" for name in names if name in SHOWN_DECORATORS]
    keyword = "async def" if "async" in function.labels else "def"
    opening = f"{keyword} {function.name}("
    closing = f") -> {type_text(function.returns, function)}"
    given = list(parameters(function))
    line = opening + ", ".join(given) + closing
    if len(line) <= WIDTH - len(INDENT):
        return [*decorators, line]
    return [*decorators, opening, *(f"{INDENT}{each}," for each in given), closing]


def assignment(attribute: griffe.Attribute) -> str:
    """Write a field or a constant. What a property or `__init__` works out is left out."""
    text = attribute.name
    if attribute.annotation is not None:
        text += f": {type_text(attribute.annotation, attribute)}"
    is_declared = attribute.labels & {"class-attribute", "module-attribute"}
    if is_declared and attribute.value is not None:
        text += f" = {textwrap.shorten(str(attribute.value), WIDTH // 2, placeholder=' ...')}"
    return text


def members(cls: griffe.Class, public: set[str]) -> Iterator[griffe.Object]:
    """List a class's public members, with those of its bases that the page does not show."""
    inherited = map(definition, cls.inherited_members.values())
    unlisted = [each for each in inherited if each.parent and each.parent.path not in public]
    # Users only receive an object whose docstring says what it is "Made by".
    is_constructed = "Made by" not in summary(cls)
    for member in [*unlisted, *map(definition, cls.members.values())]:
        is_constructor = member.name == "__init__" and is_constructed
        if is_constructor or not member.name.startswith(("_", "test_")):
            yield member


def class_lines(cls: griffe.Class, public: set[str]) -> list[str]:
    bases = ", ".join(str(base) for base in cls.bases if not str(base).startswith("_"))
    body = []
    for member in sorted(members(cls, public), key=lambda each: each.is_function):
        body += declaration(member, public)
        comment = INDENT + "# "
        body += textwrap.wrap(
            summary(member), WIDTH - len(INDENT), initial_indent=comment, subsequent_indent=comment
        )
    heading = f"class {cls.name}({bases})".removesuffix("()")
    return [heading, *(INDENT + line for line in body)]


def declaration(thing: griffe.Object, public: set[str]) -> list[str]:
    """Write the code that declares a class, a function or an attribute."""
    if isinstance(thing, griffe.Class):
        return class_lines(thing, public)
    if isinstance(thing, griffe.Function):
        return [line for each in thing.overloads or [thing] for line in signature(each)]
    assert isinstance(thing, griffe.Attribute)
    return [assignment(thing)]


def page(modules: list[griffe.Module]) -> str:
    public = {thing.path for module in modules for thing in exports(module).values()}
    contents = []
    sections = []
    for module in modules:
        anchor = module.path.replace(".", "")
        contents.append(f"- [`{module.path}`](#{anchor}): {summary(module)}")
        sections.append(f"## `{module.path}`")
        for name, thing in exports(module).items():
            code = "\n".join(declaration(thing, public))
            # A module may export a function under another name.
            code = code.replace(f"def {thing.name}(", f"def {name}(")
            sections += [f"### `{name}`", summary(thing), f"```py\n{code}\n```"]
    return "\n\n".join([INTRODUCTION.rstrip(), "\n".join(contents), *sections]) + "\n"


if __name__ == "__main__":
    REFERENCE.write_text(page(public_modules()), "utf-8")
