# Every experiment of Dash et al., "Not All Tokens Are Equal", at its scale. It needs GPUs:
#   snakemake --profile profiles/slurm --configfile config/paper/topk.yaml
# Add `--config rehearsal=true` to try all of it first on a CPU. docs/papers.md has the details.

paper: topk          # writes <results_dir>/papers/topk/claims.html, and the paper's tables
keep_weights: false  # they would take about 950 GB

studies:
  # Experiments 1 to 3, under the paper's protocol...
  - &spam
    name: enron_paper_protocol
    data: enron_spam
    protocol: paper
    encoder: &encoder google-bert/bert-base-uncased
    max_length: 512
    seeds: [0, 1, 2, 3, 4]
    folds: 5
    train: &train {epochs: 2, learning_rate: 5.0e-5, batch_size: 64, weight_decay: 0.01}
    models: &poolings
      [cls, mean, max, top3, top5, top10, top20, top50,
       cls+mean, cls+max, cls+top3, cls+top5, cls+top10, cls+top20, cls+top50]
    attacks:
      - {name: pgd_words, kind: magic_words, selection: pgd}  # as in the authors' code
      - magic_words                                           # as in the paper's text
    sweep: null
  - {<<: *spam, name: lingspam_paper_protocol, data: lingspam}

  # ...and under the default one, with other positions and budgets too.
  - {<<: *spam, name: enron, protocol: default, sweep: {budgets: [5]}}
  - {<<: *spam, name: lingspam, data: lingspam, protocol: default, sweep: {budgets: [5]}}

  # Experiment 4. The attacks are beyond the paper.
  - name: implicit_hate
    data: implicit_hate
    encoder: *encoder
    max_length: 128
    seeds: [0]
    folds: 5
    train: *train
    models: *poolings
    attacks: [pwws, textfooler, bert_attack]

  # Experiment 5. The attack is beyond the paper.
  - name: asap_aes
    data: asap_aes
    encoder: *encoder
    max_length: 512
    seeds: [0]
    folds: 5
    validation_fraction: 0.25  # 60/20/20
    train: {epochs: 60, learning_rate: 2.0e-5, batch_size: 32, weight_decay: 0.01}
    first_tau: 1.0e-4          # section 5.5's, for table 3; appendix A has 1.0e-6
    models: *poolings
    attacks: [magic_words]
    sweep: {budgets: [5]}
