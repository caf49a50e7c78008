#!/bin/bash
# Takes Benchyard's jobs on the GPUs that Slurm gives it, and frees them once no job fits.
#
#   sbatch deploy/slurm/worker.sbatch --config ~/worker.toml
#
# Options before the script's name are Slurm's, those after it bench-worker's. See docs/deployment.md.
#
#SBATCH --job-name=benchyard
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gres=gpu:1
#SBATCH --time=04:00:00
# Ahead of the time limit, so that the worker hands its job back.
#SBATCH --signal=B:TERM@60

set -euo pipefail

# From a file, since Slurm stores a job's arguments and environment.
token_file=${XDG_CONFIG_HOME:-$HOME/.config}/benchyard/token
if [[ -z ${BENCHYARD_TOKEN:-} && -e $token_file ]]; then
    BENCHYARD_TOKEN=$(<"$token_file")
    export BENCHYARD_TOKEN
fi

# Slurm names the job's cards as NVML numbers them, with or without device cgroups.
if [[ ${CUDA_VISIBLE_DEVICES:-NoDevFiles} == NoDevFiles ]]; then
    echo "Slurm gave this job no GPU. Ask for one with --gres=gpu:1." >&2
    exit 2
fi
IFS=, read -r -a cards <<<"$CUDA_VISIBLE_DEVICES"

exec bench-worker --jobs-only --drain "${cards[@]/#/--gpu=}" "$@"
