"""`cxr-ray check`: validate a study and print its counts, without Ray and without decoding."""

from cxr_ray.catalog.findings import NORMAL
from cxr_ray.catalog.task import positive_findings
from cxr_ray.report import count_tables
from cxr_ray.report.methods import describe_design
from cxr_ray.report.notes import data_notes
from cxr_ray.report.tables import format_counts
from cxr_ray.report.terminal import Terminal
from cxr_ray.stages.catalog import catalog_study, require_trainable
from cxr_ray.study.search_space import read_search_space
from cxr_ray.study.settings import Study


def check(study: Study) -> None:
    if study.tune:
        read_search_space(study)  # It raises an error if the space is invalid.
    study, images, _ = catalog_study(study)
    terminal = Terminal()
    terminal.print_table("Images", format_counts(count_tables.by_source(images)))
    terminal.print_table("Class", format_counts(count_tables.by_class(study, images)))
    unused = [name for name in positive_findings(images) if name not in (*study.classes, NORMAL)]
    if unused:
        terminal.print(f"Findings that are not classes of this study: {', '.join(unused)}.")
    require_trainable(study, images)
    terminal.print(*data_notes(study, images), describe_design(study, images))
