"""Every public function, class and method has a numpydoc docstring that matches its signature."""

import ast
import dataclasses
import importlib
import inspect
import re
import textwrap
from annotationlib import Format, get_annotations

import pytest

MODULE_NAMES = ["mmdkit", "mmdkit.bounds", "mmdkit.causal_learn", "mmdkit.sklearn", "mmdkit.torch"]
# Users receive these and do not construct them, so they document Attributes, not Parameters.
RESULT_CLASS_NAMES = {
    "ChangePoints",
    "DriftHistory",
    "DriftResult",
    "Interval",
    "MultipleTestResult",
    "OnlineResult",
    "StatisticMatrix",
    "Score",
    "SegmentRanking",
    "TestResult",
    "Witness",
}
FRAMEWORK_HOOKS = {"extra_repr"}  # called by torch.nn.Module, not by users


def parse_sections(docstring):
    """Return a dict from each numpydoc section's title to its text."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def list_entry_names(section):
    """Return the names in a section's unindented lines, such as `x, y : array`."""
    lines = re.findall(r"^[^\s:][^:\n]*", section, re.MULTILINE)
    return [name.strip(" *") for line in lines for name in line.split(",")]


def list_parameter_names(callable_):
    signature = inspect.signature(callable_, annotation_format=Format.STRING)
    return [name for name in signature.parameters if name not in ("self", "cls")]


def can_raise(function):
    """Whether `function` raises or validates directly. Its callees are not inspected."""
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
        if isinstance(node, ast.Raise):
            return True
        if isinstance(node, ast.Call) and re.match("_?(check|validate)_", ast.unparse(node.func)):
            return True
    return False


def list_function_errors(function, docstring, parameter_names, *, has_return_value):
    sections = parse_sections(docstring or "")
    is_required = {
        "Returns": has_return_value,
        "Raises": function is not None and can_raise(function),
        "Examples": True,
    }
    errors = [
        f"no {title}" for title in is_required if is_required[title] and title not in sections
    ]
    if ">>>" not in sections.get("Examples", ">>>"):
        errors.append("Examples has no doctest")
    documented_names = list_entry_names(sections.get("Parameters", ""))
    if sorted(documented_names) != sorted(parameter_names):
        errors.append(f"Parameters lists {documented_names}, expected {parameter_names}")
    return errors


def list_docstring_errors(public_object):
    if not inspect.isclass(public_object):
        return list_function_errors(
            public_object,
            inspect.getdoc(public_object),
            list_parameter_names(public_object),
            has_return_value=get_annotations(public_object, format=Format.STRING)["return"]
            != "None",
        )
    docstring = inspect.cleandoc(public_object.__doc__ or "")
    sections = parse_sections(docstring)
    if public_object.__name__ not in RESULT_CLASS_NAMES:
        constructor = getattr(public_object, "__post_init__", public_object.__init__)
        return list_function_errors(
            constructor if is_package_function(constructor) else None,
            docstring,
            list_parameter_names(public_object),
            has_return_value=False,
        )
    errors = list_function_errors(None, docstring, [], has_return_value=False)
    documented_names = list_entry_names(sections.get("Attributes", ""))
    fields = dataclasses.fields(public_object) if dataclasses.is_dataclass(public_object) else ()
    declared_names = {field.name for field in fields} & set(
        get_annotations(public_object, format=Format.STRING)
    )
    return errors + [
        f"Attributes omits {name}"
        for name in sorted(declared_names)
        if not name.startswith("_") and name not in documented_names
    ]


def is_package_function(member):
    """Whether `member` is written in mmdkit, as opposed to inherited or generated."""
    return (
        inspect.isfunction(member)
        and member.__module__.startswith("mmdkit")
        and not member.__code__.co_filename.startswith("<")
    )


def list_public_objects(module):
    """Return the module's public functions and classes, and their methods, by qualified name."""
    public_objects = {}
    for name in module.__all__:
        public_object = getattr(module, name)
        if callable(public_object):
            public_objects[name] = public_object
        if inspect.isclass(public_object):
            for member_name, member in inspect.getmembers(public_object):
                function = getattr(member, "__func__", member)
                is_public = not member_name.startswith("_") or member_name == "__call__"
                if (
                    is_public
                    and member_name not in FRAMEWORK_HOOKS
                    and is_package_function(function)
                ):
                    public_objects[function.__qualname__] = function
    return public_objects


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_public_docstrings_match_signatures(module_name):
    if module_name == "mmdkit.torch":
        pytest.importorskip("torch")
    if module_name == "mmdkit.causal_learn":
        pytest.importorskip("causallearn")
    public_objects = list_public_objects(importlib.import_module(module_name))
    errors = [
        f"{name}: {error}"
        for name, public_object in public_objects.items()
        for error in list_docstring_errors(public_object)
    ]
    assert public_objects
    assert not errors, "\n".join(errors)


def test_docstring_check_reports_each_omission():
    def divide(numerator, denominator) -> float:
        """Divides.

        Parameters
        ----------
        numerator, divisor : float
        """
        raise NotImplementedError

    assert list_docstring_errors(divide) == [
        "no Returns",
        "no Raises",
        "no Examples",
        "Parameters lists ['numerator', 'divisor'], expected ['numerator', 'denominator']",
    ]
