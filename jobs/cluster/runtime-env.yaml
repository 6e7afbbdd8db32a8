# For `ray job submit --runtime-env`, from the top of the checkout. See docs/cluster.md.
working_dir: .
excludes: ["/.?*", /build, /data, /results, /runs, /tests, "*.egg-info", __pycache__]
# The uploaded project, with the libraries that its pyproject.toml names.
pip: ["${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"]
config: {setup_timeout_seconds: 1800}  # PyTorch is large
env_vars: {PYTHONUNBUFFERED: "1"}
