# For `ray job submit --runtime-env`, from the top of the checkout. See docs/cluster.md.
working_dir: .
# Only code and study files are uploaded, since the checkout may also hold patients' files.
excludes: ["/*", "!/.", "!/cxr_ray", "!/jobs", "!/*.yaml", "!/*.py", __pycache__]
# The libraries of pyproject.toml, for Linux on x86-64. Ray keeps an installed environment for as
# long as the text of this list stays the same, so the list names each of them.
pip:
  - ray[train,tune,data]>=2.61,<2.62
  - torch>=2.11
  - torchvision>=0.26
  - faiss-gpu>=1.15
  - charset-normalizer>=3.5
  - filelock>=4.7
  - huggingface-hub>=2.10
  - jinja2>=3.1
  - lazy-loader>=0.6
  - matplotlib>=3.11
  - numpy>=2.6
  - nvidia-ml-py>=13.620
  - onnx>=1.24
  - onnxscript>=0.7
  - opencv-python-headless>=5.1
  - optuna>=5.1
  - pandas>=3.1
  - pillow>=13.1
  - psutil>=7.2
  - pyarrow>=26.0
  - pydantic>=2.14
  - pydicom>=3.0
  - pylibjpeg>=2.1
  - pylibjpeg-openjpeg>=2.6
  - python-calamine>=0.12
  - python-gdcm>=3.2
  - pyyaml>=6.0
  - rich>=15.0
  - safetensors>=0.8
  - scikit-learn>=1.10
  - scipy>=1.18
  - tensorboardx>=2.6
  - threadpoolctl>=3.8
  - timm>=1.1
  - typer>=0.37
config: {setup_timeout_seconds: 1800}  # PyTorch is large
env_vars: {PYTHONUNBUFFERED: "1"}
