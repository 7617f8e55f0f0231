#!/usr/bin/env bash
# Sixteen workers on the thesis's 36 studies, as a Slurm job array that survives pre-emption:
#
#   export NLITUNE_STORAGE=postgresql://...  NLITUNE_HOME=/a/folder/that/all/nodes/see
#   sbatch storage/workers.sbatch [more options of nlitune optimize]
#
#SBATCH --job-name=nlitune
#SBATCH --array=1-16
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=24:00:00
#SBATCH --open-mode=append
# Slurm puts a pre-empted job back in the queue, and warns the script before the time limit.
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
# For GPUs, add --gpus-per-task=1 and --ntasks=1.

: "${NLITUNE_STORAGE:?name the shared PostgreSQL database}"
: "${NLITUNE_HOME:?name a shared folder, so that workers can resume from any checkpoint}"

nlitune optimize --study thesis "$@" &
worker=$!

# On SIGTERM the worker saves its cells and releases them, for any other worker to take.
out_of_time=false
trap 'kill -TERM "$worker"' TERM
trap 'out_of_time=true; kill -TERM "$worker"' USR1

# A signal ends `wait` early, so wait until the worker is really gone.
while kill -0 "$worker" 2> /dev/null; do wait "$worker"; done
wait "$worker"
status=$?

if $out_of_time; then
    # In one task of an array, $SLURM_JOB_ID is the whole array's.
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
fi
exit "$status"
