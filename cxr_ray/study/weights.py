"""Fetching pretrained weights. There is no fallback: random weights must be asked for by name."""

from contextlib import suppress

from cxr_ray.errors import InputError, os_error_text
from cxr_ray.storage.paths import as_path
from cxr_ray.study.settings import WEIGHT_FILE_SUFFIXES, NetworkSettings


def read_weights(name: str) -> bytes | None:
    """The content of a weight file or of a Hugging Face model, or None for `random`."""
    if name == "random":
        return None
    path = as_path(name if name.endswith(WEIGHT_FILE_SUFFIXES) else _download(name))
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"network.weights: cannot read {path}: {os_error_text(error)}") from None


def _download(name: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        if name.startswith("timm/") and "." not in name:
            import timm

            default = timm.get_pretrained_cfg(name.removeprefix("timm/"))
            name = (default and default.hf_hub_id) or name
        with suppress(FileNotFoundError):  # A cached model needs no call to the hub.
            return hf_hub_download(name, "model.safetensors", local_files_only=True)
        return hf_hub_download(name, "model.safetensors")
    except Exception as error:
        raise InputError(
            f"network.weights: cannot get {name} from Hugging Face ({type(error).__name__}). Check "
            "the name and the connection, or give a local .safetensors or .pth file."
        ) from error


if __name__ == "__main__":
    read_weights(NetworkSettings().weights)
