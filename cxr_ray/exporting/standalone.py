"""The files with which an export goes from a raw grey image to its scores, without cxr-ray.

They are copies of our own modules, so an export prepares an image exactly as training did.
"""

from importlib.resources import files

PACKAGE = "preparation"
SCRIPT = "predict.py"
# These import only each other, NumPy and OpenCV.
MODULES = ("grey_levels", "inpainting", "lungs", "markers", "preprocessing", "scaling")


def standalone_files() -> dict[str, bytes]:
    imaging = files("cxr_ray.imaging")
    exported = {SCRIPT: files("cxr_ray.exporting").joinpath("predict.py.txt").read_bytes()}
    for module in MODULES:
        source = imaging.joinpath(f"{module}.py").read_bytes()
        exported[f"{PACKAGE}/{module}.py"] = source.replace(b"from cxr_ray.imaging.", b"from .")
    for file in imaging.iterdir():
        if file.name.startswith("locator."):
            exported[f"{PACKAGE}/{file.name}"] = file.read_bytes()
    return exported | {f"{PACKAGE}/__init__.py": b""}
