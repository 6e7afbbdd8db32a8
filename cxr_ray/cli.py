"""The commands. Exit status: 0 done, 2 bad input, 1 failed."""

import importlib
import sys
import tempfile
import traceback
from typing import Annotated, Literal

import typer

import cxr_ray
from cxr_ray.errors import InputError, RunError

app = typer.Typer(
    help=cxr_ray.__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)

StudyFile = Annotated[str, typer.Argument(metavar="STUDY", help="The study file.")]
ModelsFolder = Annotated[str, typer.Argument(metavar="DIR", help="The run folder with the models.")]
Out = Annotated[str, typer.Option(metavar="DIR", help="The run folder.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY.PATH=VALUE", help="Change a setting. May be repeated."),
]
Address = Annotated[
    str | None,
    typer.Option(help="A Ray cluster to join. By default RAY_ADDRESS, or else a private Ray."),
]
Update = Annotated[
    bool, typer.Option("--update", help="Redo what changed settings or files affect in --out.")
]


TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Import the module of a model's own network.")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cxr-ray {cxr_ray.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    out: Out = "runs/demo",
    overrides: Overrides = None,
    address: Address = None,
    update: Update = False,
    shuffle_labels: Annotated[
        bool, typer.Option("--shuffle-labels", help="A control, which should score at chance.")
    ] = False,
) -> None:
    """Run a whole study on drawn chest phantoms."""
    from cxr_ray.demo.study import write_demo

    study = write_demo(out, shuffle_labels)
    cxr_ray.run(study, out, overrides=overrides or (), address=address, update=update)


@app.command()
def init(
    name: Annotated[
        str,
        typer.Argument(
            metavar="DATA", help="Your table or folder of images, a ready job, or a new name."
        ),
    ],
    table: Annotated[
        str | None, typer.Argument(metavar="[TABLE]", help="The table with that folder's labels.")
    ] = None,
) -> None:
    """Write a study file with comments, guessing its settings from your data."""
    from cxr_ray.starting.command import write_study

    print(write_study(name, table))


@app.command()
def check(
    study: StudyFile,
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON and no tables.")] = False,
) -> None:
    """Count what a study would use and what it leaves out, without starting Ray."""
    from cxr_ray.check import check
    from cxr_ray.study.study_file import load_study

    check(load_study(study, overrides or ()), as_json)


def _add_study_command(
    name: str, until: Literal["prepare", "select", "report"], summary: str
) -> None:
    @app.command(name, help=summary)
    def command(
        study: StudyFile,
        out: Out,
        overrides: Overrides = None,
        address: Address = None,
        update: Update = False,
    ) -> None:
        cxr_ray.run(
            study, out, overrides=overrides or (), address=address, update=update, until=until
        )


_add_study_command("prepare", "prepare", "Decode and embed the images, and stop at images.parquet.")
_add_study_command("select", "select", "Prepare, split and select, and stop at splits.parquet.")
_add_study_command("run", "report", "Run the whole study, or what is missing of it.")


@app.command()
def tune(
    study: StudyFile,
    out: Out,
    overrides: Overrides = None,
    address: Address = None,
    update: Update = False,
) -> None:
    """Search the study's `tune:` space, and score the winner on patients set aside."""
    cxr_ray.tune(study, out, overrides=overrides or (), address=address, update=update)


@app.command()
def compare(
    runs: Annotated[
        list[str], typer.Argument(metavar="DIR DIR...", help="The first is the reference.")
    ],
    out: Annotated[
        str | None, typer.Option(metavar="FILE.csv", help="Also write the table.")
    ] = None,
) -> None:
    """Give paired differences between runs on the same test images."""
    from cxr_ray.evaluation.differences import COLUMNS
    from cxr_ray.storage.tables import require_replaceable_csv, write_csv

    if out:
        require_replaceable_csv(out, COLUMNS)
    table = cxr_ray.compare(runs)
    if out:
        write_csv(out, table)


@app.command()
def evaluate(
    run: ModelsFolder,
    study: StudyFile,
    out: Out,
    overrides: Overrides = None,
    address: Address = None,
    update: Update = False,
    trust_code: TrustCode = False,
) -> None:
    """Test finished models, thresholds frozen, on another study's labelled images."""
    cxr_ray.evaluate(
        run,
        study,
        out,
        overrides=overrides or (),
        address=address,
        update=update,
        trust_code=trust_code,
    )


@app.command()
def score(
    scores: Annotated[
        str,
        typer.Argument(
            metavar="SCORES.csv", help="A column `path` or `accession`, and one for each class."
        ),
    ],
    study: StudyFile,
    out: Out,
    overrides: Overrides = None,
    address: Address = None,
    update: Update = False,
) -> None:
    """Give any model's scores the same metrics, audit and report, with no training."""
    cxr_ray.score(scores, study, out, overrides=overrides or (), address=address, update=update)


@app.command()
def curve(
    study: StudyFile,
    out: Out,
    overrides: Overrides = None,
    address: Address = None,
    update: Update = False,
) -> None:
    """Train on more and more of the patients, to see whether more labels would pay."""
    cxr_ray.curve(study, out, overrides=overrides or (), address=address, update=update)


@app.command()
def predict(
    run: ModelsFolder,
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Images, or folders of them.")
    ],
    out: Annotated[str, typer.Option(metavar="FILE.csv", help="The table to write.")],
    heat_maps: Annotated[
        str | None, typer.Option(metavar="DIR", help="Also write heat maps here.")
    ] = None,
    address: Address = None,
    trust_code: TrustCode = False,
) -> None:
    """Give each image a calibrated probability per class."""
    from cxr_ray.prediction import command

    command.predict(run, paths, out, heat_maps, address, trust_code)


@app.command()
def export(
    run: ModelsFolder,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")],
    trust_code: TrustCode = False,
) -> None:
    """Write the models as ONNX, with a model card and TensorBoard curves."""
    cxr_ray.export(run, out, trust_code=trust_code)


@app.command()
def serve(
    run: ModelsFolder,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs a token in CXR_RAY_TOKEN.")
    ] = "127.0.0.1",
    address: Address = None,
    trust_code: TrustCode = False,
) -> None:
    """Answer over HTTP, with a page to drop a film on."""
    from cxr_ray.serving import command

    command.serve(run, host, port, address, trust_code)


@app.command()
def status(run: Annotated[str, typer.Argument(metavar="DIR", help="The run folder.")]) -> None:
    """Say how far a running or stopped study is."""
    from cxr_ray.status import describe_status

    print(*describe_status(run), sep="\n")


def main() -> None:
    importlib.import_module("cxr_ray.cluster.worker_start")  # Its setting helps the driver too.
    # A terminal that cannot show a character must not cost the summary.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="cxr-ray")
    except (InputError, RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        if isinstance(error, InputError):
            sys.exit(2)
        print(*getattr(error, "__notes__", None) or [_save_traceback(error)], file=sys.stderr)
        sys.exit(1)


def _save_traceback(error: Exception) -> str:
    """For a failure outside a run folder, where there is no log.txt to write to."""
    with tempfile.NamedTemporaryFile("w", prefix="cxr-ray-", suffix=".txt", delete=False) as file:
        traceback.print_exception(error, file=file)
    return f"The details are in {file.name}"
