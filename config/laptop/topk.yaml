# The Top-K paper's experiments at a size that two CPU cores finish in about an hour and a half:
#   snakemake --cores 2 --configfile config/laptop/topk.yaml
# docs/findings.md has the results. The last two studies need gated corpora.

paper: topk

studies:
  - name: enron
    data: enron_spam
    sample: 3000
    near_duplicates: null  # exact copies only
    encoder: &encoder google/bert_uncased_L-2_H-128_A-2
    max_length: 128
    seeds: [0, 1, 2]
    folds: 3
    train: &train {epochs: 2, learning_rate: 3.0e-4, batch_size: 32}
    models: [cls, mean, max, top3, top10, cls+top3]
    attacks:
      - magic_words
      - {name: at_start, kind: magic_words, position: start}
      - {name: appended, kind: magic_words, keep_visible: false}  # as in the paper
      - {name: pgd_words, kind: magic_words, selection: pgd}      # as in the authors' code
    sweep: {budgets: [5]}
    analysis: &analysis {dimension_texts: 300}

  - name: lingspam
    data: lingspam
    near_duplicates: null
    encoder: *encoder
    max_length: 128
    seeds: [0, 1, 2]
    folds: 3
    train: *train
    models: [cls, top5, cls+top3]  # top5 is the paper's best on Ling-Spam
    attacks:
      - magic_words
      - {name: at_start, kind: magic_words, position: start}
      - {name: appended, kind: magic_words, keep_visible: false}
    sweep: {budgets: [5]}
    analysis: *analysis

  # The paper's headline comparison, under its own protocol and at its length.
  - name: enron_paper_protocol
    data: enron_spam
    protocol: paper
    sample: 3000
    encoder: *encoder
    max_length: 512
    seeds: [0, 1]
    folds: 5
    train: *train
    models: [cls, cls+top3]
    attacks:
      - magic_words
      - {name: pgd_words, kind: magic_words, selection: pgd}
    sweep: null
    analysis: *analysis

  - name: implicit_hate
    data: implicit_hate
    encoder: *encoder
    max_length: 128
    seeds: [0]
    folds: 5
    train: {epochs: 3, learning_rate: 3.0e-4, batch_size: 32}
    models: [cls, mean, top3, cls+top3]
    attacks:
      - {kind: pwws, examples: 30}
      - {kind: textfooler, examples: 30}
    analysis: *analysis

  - name: asap_aes
    data: asap_aes
    sample: 1600
    encoder: *encoder
    max_length: 256
    seeds: [0]
    folds: 5
    train: {epochs: 4, learning_rate: 5.0e-4, batch_size: 8}
    models: [cls, mean, top20]  # the paper's baseline, its best pooling and its best Top-K
    attacks:
      - magic_words
    sweep: {budgets: [5], positions: [end, start]}
