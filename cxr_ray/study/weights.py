"""Fetching pretrained weights. There is no fallback: random weights must be asked for by name."""

import json
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

from cxr_ray.errors import InputError, closest_match, os_error_text
from cxr_ray.storage.paths import AnyPath, as_path, is_remote
from cxr_ray.study import public_weights
from cxr_ray.study.network_settings import NetworkSettings

FILE_OF_A_HUB_MODEL = "model.safetensors"
FIRST_MODEL_OF_A_RUN = "models/repeat0-fold0-seed0.safetensors"


def read_weights(name: str) -> bytes | None:
    """The content of the file that `network.weights` means, or None for `random`."""
    if name == "random":
        return None
    path = find_weights(name)
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"network.weights: cannot read {path}: {os_error_text(error)}") from None


def is_path(name: str) -> bool:
    """A study's paths are absolute once it is loaded, and the names of models never are."""
    return is_remote(name) or Path(name).is_absolute()


def find_weights(name: str) -> AnyPath:
    """The file of the weights. Those that are given by name are downloaded the first time."""
    if not is_path(name):
        is_torchxrayvision = name.startswith("torchxrayvision/")
        return _download_torchxrayvision(name) if is_torchxrayvision else _download_weights(name)
    path = as_path(name)
    if not path.is_dir():
        return path
    for file in (FIRST_MODEL_OF_A_RUN, FILE_OF_A_HUB_MODEL, "pytorch_model.bin"):
        if (path / file).is_file():
            return path / file
    raise InputError(
        f"network.weights: {path} is no finished run folder, and has no {FILE_OF_A_HUB_MODEL}"
    )


def read_config(name: str, file: str) -> dict[str, Any]:
    """A JSON file that lies beside a model of the transformers library. A lone file has none."""
    path = find_weights(name).parent / file if is_path(name) else _download(name, file)
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"network.weights: {path} is damaged: {error}") from None


def _download_weights(name: str) -> Path:
    if name.startswith("timm/") and "." not in name:
        import timm

        default = timm.get_pretrained_cfg(name.removeprefix("timm/"))
        name = (default and default.hf_hub_id) or name
    return _download(name, FILE_OF_A_HUB_MODEL)


def _download(name: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        with suppress(FileNotFoundError):  # A cached model needs no call to the hub.
            return Path(hf_hub_download(name, file, local_files_only=True))
        return Path(hf_hub_download(name, file))
    except Exception as error:
        raise InputError(
            f"network.weights: cannot get {name} from Hugging Face ({type(error).__name__}), and "
            "no folder has that name. Check the name and the connection, or give a run folder or a "
            "local .safetensors or .pth file. On a machine without a network, copy in what "
            "`python -m cxr_ray.study.weights` has fetched elsewhere, "
            "and set HF_HOME to that folder."
        ) from error


def _download_torchxrayvision(name: str) -> Path:
    """The file goes where TorchXRayVision keeps it, so that the two share it."""
    if not (file := public_weights.torchxrayvision_file(name)):
        known = [public_weights.TORCHXRAYVISION + x for x in public_weights.TORCHXRAYVISION_MODELS]
        raise InputError(
            f"network.weights: there is no {name}; the nearest is {closest_match(name, known)}"
        )
    path = Path.home() / ".torchxrayvision/models_data" / file
    url = f"{public_weights.TORCHXRAYVISION_URL}/{file}"
    if not path.is_file():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            Path(urllib.request.urlretrieve(url, path.with_suffix(".part"))[0]).rename(path)
        except OSError as error:
            raise InputError(
                f"network.weights: cannot get {url} ({error}). Download it on another machine, and "
                "give the file."
            ) from None
    return path


if __name__ == "__main__":
    read_weights(NetworkSettings().weights)
    print(f"The weights {NetworkSettings().weights} are on this machine.")
