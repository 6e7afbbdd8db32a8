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
              image: rayproject/ray:2.61.0-py314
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
                image: rayproject/ray:2.61.0-py314
                env: *quiet
                envFrom: *bucket
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
