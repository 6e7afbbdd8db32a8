# A study on Kubernetes, for KubeRay 1.6 or later. Replace every CHANGE-ME; see docs/cluster.md.
# It has never been launched.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cxr-ray-varpedis
spec:
  entrypoint: >-
    python -m cxr_ray run jobs/varpedis.yaml --out s3://CHANGE-ME/runs/varpedis
    --set store=s3://CHANGE-ME/store
    --set sources.nih.path=s3://CHANGE-ME/nih --set sources.cohen.path=s3://CHANGE-ME/cohen
  # As in runtime-env.yaml. KubeRay passes this through a shell, so it must name no variable.
  runtimeEnvYAML: |
    working_dir: s3://CHANGE-ME/cxr-ray.zip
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
    config: {setup_timeout_seconds: 1800}
    env_vars: {PYTHONUNBUFFERED: "1"}
  backoffLimit: 3  # a new attempt does only what is missing
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      serviceType: ClusterIP  # the dashboard is reached only from inside, with the token
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: ray-head
              image: rayproject/ray:2.61.0-py311
              env: &quiet [{name: RAY_USAGE_STATS_ENABLED, value: "0"}]
              envFrom: &bucket [{secretRef: {name: cxr-ray-s3}}]
              resources:
                limits: {cpu: "4", memory: 24Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 32
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: ray-worker
                image: rayproject/ray:2.61.0-py311
                env: *quiet
                envFrom: *bucket
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
