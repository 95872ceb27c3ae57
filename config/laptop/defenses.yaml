# The eight rows of SMAAT's table 1 under one protocol, capped to fit two CPU cores:
#   snakemake --cores 2 --configfile config/laptop/defenses.yaml
# docs/findings.md has the results and the time.

studies:
  - &eight
    name: eight
    data: ag_news
    sample: 6000
    encoder: google/bert_uncased_L-2_H-128_A-2
    max_length: 128
    seeds: [0, 1, 2]
    train: {epochs: 2, learning_rate: 3.0e-4, batch_size: 32}
    models:
      - {name: standard, pooling: cls}
      - {name: ascc, defense: ascc}
      - {name: dne, defense: {kind: dne, samples: 8}}
      - {name: freelb, defense: freelb}
      - {name: safer, defense: {kind: safer, samples: 8}}
      - {name: tmd, defense: tmd}
      - {name: rsmi, defense: {kind: rsmi, samples: 16}}
      - {name: smaat, defense: {kind: smaat, layer: head, controls: false}}
    attacks:
      - &pwws {kind: pwws, examples: 50, max_share: 0.3, queries: 200, draws: 3}
      - &textfooler {<<: *pwws, kind: textfooler}
      - &bert_attack {<<: *pwws, kind: bert_attack, candidates: 12}
      # The same searches, as the literature runs them.
      - {<<: [&usual {score: probability, noise: ignored}, *pwws], name: pwws_usual}
      - {<<: [*usual, *textfooler], name: textfooler_usual}
      - {<<: [*usual, *bert_attack], name: bert_attack_usual}
    analysis: {dimension_texts: 300, projection_texts: 10}

  # A certificate needs more draws than the attacks above can afford.
  - <<: *eight
    name: safer_certified
    seeds: [0]
    models: [{name: safer, defense: safer}]
    attacks: []
