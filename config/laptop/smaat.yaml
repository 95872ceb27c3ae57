# SMAAT's experiments at a size that two CPU cores finish in under an hour:
#   snakemake --cores 2 --configfile config/laptop/smaat.yaml
# docs/findings.md has the results. Each SMAAT model brings its two controls.

studies:
  - name: ag_news
    data: ag_news
    sample: 4000
    encoder: &encoder google/bert_uncased_L-2_H-128_A-2
    max_length: 128
    seeds: &seeds [0, 1, 2]
    train: &train {epochs: 2, learning_rate: 3.0e-4, batch_size: 32}
    models:
      - cls
      - {name: smaat, defense: {kind: smaat, layer: head}}  # the paper's epsilon and rate
      - &freelb {name: freelb, defense: {kind: freelb, steps: 5}}
      - {name: smaat_layer0, defense: {kind: smaat, layer: 0, epochs: 1, steps: 3, controls: false}}
      - {name: smaat_layer1, defense: {kind: smaat, layer: 1, epochs: 1, steps: 3, controls: false}}
    attacks:
      - &margin {kind: textfooler, examples: 150, max_share: 0.3, queries_per_word: 50}
      - &probability {<<: *margin, name: textfooler_probability, score: probability}
      - {kind: embedding_pgd, examples: 40, features: true}
    analysis: &analysis {dimension_texts: 300, projection_texts: 30}

  - name: imdb
    data: imdb
    sample: 3000
    encoder: *encoder
    max_length: 128
    seeds: *seeds
    train: *train
    models:
      - cls
      - {name: smaat, defense: {kind: smaat, layer: head, epsilon: 0.8}}  # as in the paper
    attacks:
      - {<<: *margin, examples: 50, max_share: 0.1}
      - {<<: *probability, examples: 50, max_share: 0.1}
    analysis: *analysis

  - name: sst2
    data: sst2
    sample: 8000
    encoder: *encoder
    max_length: 64
    seeds: *seeds
    train: *train
    models:
      - cls
      - name: smaat
        defense: {kind: smaat, layer: head, steps: 3, epsilon: [0.01, 0.1, 0.8], learning_rate: [0.001, 0.01, 0.1]}
      - *freelb
    attacks: [*margin, *probability, adv_glue]
    analysis: *analysis
