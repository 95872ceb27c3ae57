# The experiments of "SMAAT: Scalable Manifold-Aware Adversarial Training for Large Language Models",
# at their scale and without appendices D and E. It needs GPUs:
#   snakemake --profile profiles/slurm --configfile config/paper/smaat.yaml
# Add `--config rehearsal=true` to try all of it first on a CPU. docs/papers.md has the details.

paper: smaat  # writes <results_dir>/papers/smaat/claims.html, and the paper's tables and figures

studies:
  # Tables 1 to 3, and figures 1, 3 and 6.
  - &ag_news
    name: ag_news_bert
    data: ag_news
    encoder: &bert google-bert/bert-base-cased
    max_length: 128
    seeds: [0, 1, 2]
    train: {epochs: 2, learning_rate: 1.0e-5, batch_size: 32}
    models:
      - &standard {name: standard, pooling: cls}
      - &ascc {name: ascc, defense: ascc}
      - &dne {name: dne, defense: dne}
      - &freelb30 {name: freelb, defense: {kind: freelb, steps: 30}}
      - &safer {name: safer, defense: safer}
      - &tmd {name: tmd, defense: tmd}
      - &rsmi {name: rsmi, defense: rsmi}
      - name: smaat
        defense: &smaat {kind: smaat, layer: head, epsilon: 0.1, learning_rate: 0.1, steps: 5, epochs: 10}
    attacks:
      # Each search runs as published, and again scored by margin and allowing for noise.
      - &pwws
        {kind: pwws, score: probability, noise: ignored, examples: 1000, max_share: 0.3,
         candidates: 50, queries_per_word: 50, similarity: 0.88, allow_antonyms: true}
      - {<<: *pwws, kind: textfooler}
      - {<<: *pwws, kind: bert_attack}
      - {<<: *pwws, name: pwws_margin, score: margin, noise: aware}
      - {<<: *pwws, name: textfooler_margin, kind: textfooler, score: margin, noise: aware}
      - {<<: *pwws, name: bert_attack_margin, kind: bert_attack, score: margin, noise: aware}
      - &pgd {kind: embedding_pgd, examples: 1000, epsilon: 0.003, steps: 50}
      - &features {<<: *pgd, name: feature_level, features: true}
    analysis: {projection_texts: 1000}

  - &imdb
    <<: *ag_news
    name: imdb_bert
    data: imdb
    max_length: 256
    models:
      - *standard
      - *ascc
      - *dne
      - &freelb {name: freelb, defense: {kind: freelb, steps: 10}}
      - *safer
      - *tmd
      - *rsmi
      - {name: smaat, defense: {<<: *smaat, epsilon: 0.8}}
    attacks:
      - &tenth {<<: *pwws, max_share: 0.1}
      - &textfooler {<<: *tenth, kind: textfooler}
      - {<<: *tenth, kind: bert_attack}
      - {<<: *tenth, name: pwws_margin, score: margin, noise: aware}
      - &margin {<<: *textfooler, name: textfooler_margin, score: margin, noise: aware}
      - {<<: *tenth, name: bert_attack_margin, kind: bert_attack, score: margin, noise: aware}
      - *pgd
      - *features

  - &yelp
    <<: *imdb
    name: yelp_bert
    data: yelp_polarity
    sample: 63000
    models:
      [*standard, *ascc, *dne, *freelb, *safer, *tmd, *rsmi, {name: smaat, defense: *smaat}]

  - <<: *ag_news
    name: ag_news_roberta
    encoder: &roberta FacebookAI/roberta-base
    models:
      [*standard, *ascc, *dne, *freelb30, *safer, *tmd, *rsmi, {name: smaat, defense: {<<: *smaat, epsilon: 0.6}}]

  - <<: *imdb
    name: imdb_roberta
    encoder: *roberta
    models:
      [*standard, *ascc, *dne, *freelb, *safer, *tmd, *rsmi, {name: smaat, defense: {<<: *smaat, epsilon: 0.03}}]

  - {<<: *yelp, name: yelp_roberta, encoder: *roberta}

  # Figure 4.
  - <<: *yelp
    name: yelp_layers
    models:
      - *standard
      - name: layer0
        defense: &grid
          {kind: smaat, layer: 0, steps: 3, epochs: 5, controls: false,
           epsilon: [0.001, 0.01, 0.1], learning_rate: [1.0e-5, 1.0e-4, 0.001, 0.01]}
      - {name: layer2, defense: {<<: *grid, layer: 2}}
      - {name: layer4, defense: {<<: *grid, layer: 4}}
      - {name: layer6, defense: {<<: *grid, layer: 6}}
      - {name: layer8, defense: {<<: *grid, layer: 8}}
      - {name: layer10, defense: {<<: *grid, layer: 10}}
      - {name: layer11, defense: {<<: *grid, layer: 11}}
      - {name: layer12, defense: {<<: *grid, layer: 12}}
    attacks: [*textfooler, *margin]

  # Table 5.
  - &glue
    name: sst2_bert
    data: sst2
    encoder: *bert
    max_length: 128
    seeds: [0, 1, 2]
    train: {epochs: 3, learning_rate: 2.0e-5, batch_size: 32}
    models:
      - *standard
      - *freelb
      - name: smaat
        defense: {<<: *smaat, steps: 3, epsilon: [0.01, 0.1, 0.8], learning_rate: [0.001, 0.01, 0.1]}
    attacks: [adv_glue]
  - {<<: *glue, name: qqp_bert, data: qqp}
  - {<<: *glue, name: qnli_bert, data: qnli}
  - {<<: *glue, name: rte_bert, data: rte}
  - {<<: *glue, name: sst2_roberta, encoder: *roberta}
  - {<<: *glue, name: qqp_roberta, data: qqp, encoder: *roberta}
  - {<<: *glue, name: qnli_roberta, data: qnli, encoder: *roberta}
  - {<<: *glue, name: rte_roberta, data: rte, encoder: *roberta}
