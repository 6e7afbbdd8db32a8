#!/bin/bash
#SBATCH --job-name=cxr-ray --nodes=2 --ntasks-per-node=1 --cpus-per-task=16 --gpus-per-node=4
#SBATCH --time=24:00:00 --requeue --exclusive
# sbatch jobs/cluster/slurm.sh STUDY --out DIR [--set …], with cxr-ray's environment active.
# For another command than `run`, put its name first: sbatch jobs/cluster/slurm.sh tune STUDY …
# It has never been launched. See docs/cluster.md.
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

port=$((20000 + SLURM_JOB_ID % 10000))
node=(--cpus-per-task "$SLURM_CPUS_PER_TASK" ray start --block --num-cpus "$SLURM_CPUS_PER_TASK")
a_little_later() { ((SECONDS < 600)) || { echo "Ray did not start" >&2; exit 1; }; sleep 2; }

# Slurm ends these steps with the job.
srun --nodes 1 --ntasks 1 --nodelist "$head" "${node[@]}" --head --port "$port" \
  --include-dashboard=false &
until ray health-check --address "$head:$port"; do a_little_later; done
if ((others = SLURM_JOB_NUM_NODES - 1)); then
  srun --nodes "$others" --ntasks "$others" --exclude "$head" "${node[@]}" --address "$head:$port" &
fi
# A study shares its runs among the nodes that are there when its training starts.
count='import sys, ray; ray.init(sys.argv[1]); sys.exit(len(ray.nodes()) < int(sys.argv[2]))'
until python -c "$count" "$head:$port" "$SLURM_JOB_NUM_NODES"; do a_little_later; done

case $1 in
  run | prepare | select | tune | curve | evaluate | score | predict) ;;
  *) set -- run "$@" ;;
esac
cxr-ray "$@" --address "$head:$port"
