# An autoscaling GPU cluster on AWS, for `ray up`. Replace every CHANGE-ME; see docs/cluster.md.
# It is checked against Ray's schema, but has never been launched.
cluster_name: cxr-ray
max_workers: 8
upscaling_speed: 100  # all the nodes that a study asks for, at once
idle_timeout_minutes: 5  # A node that is installing the libraries does not count as idle.

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # their disks hold patients' images

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py314-gpu
  container_name: ray
  run_options:
    - --ulimit nofile=65536:65536
    - --env RAY_AUTH_MODE=token
    - --env RAY_enable_autoscaler_v2=1
    - --env RAY_USAGE_STATS_ENABLED=0

# Made by `ray get-auth-token --generate`.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it holds the driver, and is not a spot machine
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image CHANGE-ME  # Ubuntu with Docker and an NVIDIA driver from 580, for CUDA 13
      IamInstanceProfile: {Arn: "arn:aws:iam::CHANGE-ME:instance-profile/cxr-ray-head"}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 256, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6.12xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Arn: "arn:aws:iam::CHANGE-ME:instance-profile/cxr-ray-worker"}
      BlockDeviceMappings: *disk

# In place of Ray's defaults, which install a nightly build and open the dashboard to the network.
setup_commands: []
head_setup_commands:
  - pip install boto3==1.40.0
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
