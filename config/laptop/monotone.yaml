# The monotone filter against [CLS] and its rivals, in about an hour on two CPU cores:
#   snakemake --cores 2 --configfile config/laptop/monotone.yaml
# docs/findings.md has the results.

studies:
  - &enron
    name: enron_monotone
    data: enron_spam
    sample: 6000
    encoder: google/bert_uncased_L-2_H-128_A-2
    max_length: 128
    seeds: [0, 1, 2]
    folds: 1  # each seed holds out another fifth
    train: {epochs: 2, learning_rate: 3.0e-4, batch_size: 32}
    models:
      - cls
      - &monotone {defense: {kind: monotone, learning_rate: 1.0e-3}}
      - {name: injected, defense: injected}
    attacks:
      # What the certificates cover.
      - &at_end {name: at_end, kind: magic_words}
      - &at_start {name: at_start, kind: magic_words, position: start}
      - &adaptive
        {name: one_insertion, kind: adaptive_injection, position: single,
         examples: 150, queries: 100, learning_queries: 1200}
      # What they leave open.
      - {<<: *adaptive, name: scattered, position: scattered, queries: 60}
      - {kind: pwws, examples: 40, max_share: 0.1, queries: 300}
      - {<<: *adaptive, name: framing, against: others, examples: 40}
    sweep: null
    analysis: {dimension_texts: 300}

  # The same filter, without any tuning on these.
  - &lingspam
    <<: *enron
    name: lingspam_monotone
    data: lingspam
    sample: null
    models: [cls, *monotone]
    attacks: [*at_end, *at_start, {<<: *adaptive, examples: 50}]
  - {<<: *lingspam, name: sms_monotone, data: sms_spam}
