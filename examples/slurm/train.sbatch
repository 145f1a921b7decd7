#!/bin/bash
# Trains on two nodes, and goes on in a new allocation whenever the time is up. From the folder for the run's files:
#
#   sbatch path/to/train.sbatch path/to/digits fit --trainer.max_epochs 100
#
# Options of sbatch, given before the script's name, replace the ones below.

#SBATCH --nodes=2
# One task for each GPU, which also takes a line such as --gres=gpu:4.
#SBATCH --ntasks-per-node=1
#SBATCH --time=01:00:00
# Leave time for a batch, a validation and a checkpoint. Fulgur then saves, and has the job requeued.
#SBATCH --signal=USR1@90
#SBATCH --requeue
# Keep the output of earlier starts.
#SBATCH --open-mode=append

# srun starts the ranks, and the signal goes to what srun has started. The first start finds no checkpoint.
# Ranks end together. Without --wait, srun would go on waiting for those of a node that is lost.
srun --wait=10 "$@" --ckpt_path last
