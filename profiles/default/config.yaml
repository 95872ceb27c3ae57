# Snakemake applies this to every run, on a cluster too. So it sets no cores and no resources.

# The records in each study's folder decide what is stale, and tell Snakemake by a timestamp.
rerun-triggers: mtime
rerun-incomplete: true
# Jobs are alike, so solving for the best next set of them only costs time.
scheduler: greedy
