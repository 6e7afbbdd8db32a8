# For `ray job submit --runtime-env`, from the top of the checkout. See docs/cluster.md.
working_dir: .
excludes: ["/.?*", /build, /data, /results, /runs, /tests, "*.egg-info", __pycache__]
# The libraries of pyproject.toml, for Linux on x86-64. Ray keeps an installed environment for as
# long as the text of this list stays the same, so the list names each of them.
pip:
  - ray[train,tune,data]>=2.61,<2.62
  - torch>=2.11
  - torchvision>=0.26
  - faiss-gpu>=1.15
  - charset-normalizer>=3.4
  - filelock>=3.12
  - huggingface-hub>=1.0
  - jinja2>=3.1
  - lazy-loader>=0.4
  - matplotlib>=3.9
  - numpy>=2.0
  - nvidia-ml-py>=12
  - onnx>=1.19
  - onnxscript>=0.5
  - opencv-python-headless>=5.0
  - optuna>=4.0
  - pandas>=3.0
  - pillow>=11
  - psutil>=6
  - pyarrow>=21
  - pydantic>=2.11
  - pydicom>=3.0
  - pylibjpeg>=2.0
  - pylibjpeg-openjpeg>=2.2
  - python-calamine>=0.12
  - python-gdcm>=3.0
  - pyyaml>=6
  - rich>=14
  - safetensors>=0.5
  - scikit-learn>=1.6
  - scipy>=1.14
  - tensorboardx>=2.6
  - threadpoolctl>=3.5
  - timm>=1.0.20
  - typer>=0.19
config: {setup_timeout_seconds: 1800}  # PyTorch is large
env_vars: {PYTHONUNBUFFERED: "1"}
