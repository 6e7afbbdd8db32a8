"""Filling in the templates beside this file."""

from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cxr_ray.report import audit_tables, result_tables, tables


def render(
    template: str, values: Mapping[str, Any], escape: Callable[[object], str] | None = None
) -> str:
    """Every value is escaped as HTML, or else by `escape`. Templates may call the table modules."""
    environment = Environment(
        loader=PackageLoader("cxr_ray.report"),
        autoescape=escape is None,
        finalize=escape,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(
        values, tables=tables, audit_tables=audit_tables, result_tables=result_tables
    )
