"""The files of an export, and the folder that takes them."""

import re

from cxr_ray.errors import InputError, os_error_text
from cxr_ray.exporting.curves import LOG_NAME, tensorboard_logs
from cxr_ray.exporting.model_card import model_card
from cxr_ray.exporting.standalone import PACKAGE, SCRIPT, standalone_files
from cxr_ray.finished.models import find_models
from cxr_ray.report.model_card import TITLE
from cxr_ray.report.terminal import Terminal
from cxr_ray.storage import paths
from cxr_ray.storage.folder import Folder

MODEL_CARD = "model-card.md"
ONNX = "model.onnx"
CURVES = "tensorboard"
EXPORTED_FILE = re.compile(
    rf"{MODEL_CARD}|{ONNX}|{SCRIPT}|{PACKAGE}/.*|{CURVES}/repeat[^/]*/{LOG_NAME}"
    r"|__pycache__/.*|(.*/)?\.DS_Store"
)
MAX_WEIGHT_BYTES = 1.9e9  # An ONNX file holds 2 GiB.


def export(
    run: paths.PathLike, out: paths.PathLike, *, quiet: bool = False, trust_code: bool = False
) -> paths.AnyPath:
    """Write the models of a run folder, or the model in one file, into the folder `out`."""
    models = find_models(run).require_trust(trust_code)
    if sum(paths.file_info(path).size for path in models.paths) > MAX_WEIGHT_BYTES:
        raise InputError(
            f"{run}: these {len(models.paths)} models are too large for one ONNX file. Export one "
            "of them, or copy the models of one repeat into a folder and export that."
        )
    folder = Folder(paths.absolute(out))
    _require_empty_or_export(folder, out)
    # The model card is written first, since it marks even an unfinished folder as an export.
    files = {MODEL_CARD: model_card(models).encode()}
    files |= standalone_files()
    if models.origin:
        files |= {f"{CURVES}/{name}": data for name, data in tensorboard_logs(models.origin)}
    terminal = Terminal(quiet)
    with terminal.progress("Exporting", 1):
        from cxr_ray.exporting.graph import to_onnx  # PyTorch's exporter is slow to import.

        files[ONNX] = to_onnx(models.load_predictor("cpu", "float32"), models.thresholds)
    folder.delete(CURVES)
    for name, data in files.items():
        folder.write(name, data)
    terminal.print(*models.read_cautions())
    card = folder.path_of(MODEL_CARD)
    terminal.print(f"Exported, for research and not for diagnosis: {card} says how to use it.")
    return paths.as_path(folder.path)


def _require_empty_or_export(folder: Folder, out: paths.PathLike) -> None:
    try:
        folder.create_private()
        files = [
            file.path for file in paths.list_folder(folder.path, recursive=True) if file.is_file
        ]
    except OSError as error:
        raise InputError(f"--out {out}: {os_error_text(error)}") from None
    names = {file.removeprefix(folder.path.removeprefix(paths.S3_PREFIX) + "/") for file in files}
    is_export = MODEL_CARD in names and folder.read(MODEL_CARD).startswith(TITLE.encode())
    if others := [name for name in names if not (is_export and EXPORTED_FILE.fullmatch(name))]:
        raise InputError(
            f"{out} holds {min(others)}; give --out a new folder, or an earlier export"
        )
