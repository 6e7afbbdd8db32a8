"""`cxr-ray predict`: write the table of predictions, and say what its reader must know."""

from collections.abc import Sequence

from cxr_ray.errors import InputError
from cxr_ray.prediction.model import EXTRA_COLUMNS, load_model
from cxr_ray.report.terminal import Terminal
from cxr_ray.storage.tables import require_replaceable_csv, write_csv


def predict(
    run: str,
    paths: Sequence[str],
    out: str,
    heat_maps: str | None,
    address: str | None,
    trust_code: bool,
) -> None:
    model = load_model(run, trust_code=trust_code)
    require_replaceable_csv(out, EXTRA_COLUMNS)
    table = model.predict(paths, heat_maps=heat_maps, address=address, quiet=False)
    # The columns are taken by position, since a class may have the same name as one of them.
    unlike_count = table.iloc[:, -2].count()
    errors = [f"{table.iloc[row, 0]}: {error}" for row, error in table.iloc[:, -1].dropna().items()]
    if len(errors) == len(table):
        raise InputError(
            errors[0] if len(table) == 1 else f"no file can be read. The first is {errors[0]}"
        )
    write_csv(out, table)
    terminal = Terminal()
    terminal.print(*model.cautions)
    if unlike_count:
        terminal.print(
            f"{unlike_count:,} of {len(table):,} images are unlike the training data, so their "
            "probabilities mean little; see the column `unlike_training`."
        )
    if errors:
        terminal.print(
            f"{len(errors):,} files cannot be read, and have only an `error`. "
            f"The first is {errors[0]}."
        )
    if heat_maps:
        terminal.print(f"Heat maps, which do not locate a lesion: {heat_maps}")
    terminal.print(f"Predictions, for research and not for diagnosis: {out}")
