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
  runtimeEnvYAML: |
    working_dir: s3://CHANGE-ME/cxr-ray.zip
    pip: ["${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"]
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
