# snakemake --profile profiles/slurm
# Downloads, tables, figures and the report run where Snakemake does; the rest is submitted.
# Jobs that run a model ask for one GPU (unless `device: cpu`) and for memory by encoder size.

executor: slurm
jobs: 100       # in the queue at once; do not add `resources: [gpu=1]`, which makes it one
local-cores: 2
retries: 2      # each attempt asks for more memory and time; training and searches resume
keep-going: true
latency-wait: 60

# Only on a cluster without SLURM's accounting database, where sacct shows no jobs:
# slurm-status-command: squeue

default-resources:
  mem_mb: 4000 * attempt
  runtime: 60 * attempt  # minutes
  # slurm_account: my_project
  # slurm_partition: cpu

set-resources:
  train:
    runtime: 120 * attempt
    # slurm_partition: gpu  (and likewise for the rules below)
    # gres: gpu:a100:1      with `gpu: 0`, where the cluster wants --gres in place of --gpus
  search:
    runtime: 240 * attempt
  evaluate:
    runtime: 60 * attempt
  transfer:
    runtime: 60 * attempt
  probe:
    runtime: 60 * attempt
  intrinsic_dimension:
    runtime: 20 * attempt
  projection:
    runtime: 20 * attempt
  encoder_profile:
    runtime: 20 * attempt
  calibrate:
    runtime: 20 * attempt
