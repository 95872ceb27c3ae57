# SMAAT on top of a published classifier, attacked with both scores:
#   snakemake --cores 2 --configfile config/examples/smaat_distilbert.yaml
# docs/findings.md has the results.

studies:
  - name: smaat_distilbert
    data: sst2
    sample: 6000  # of the training split; all 872 dev rows are tested
    encoder: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    train: none
    max_length: 64
    models:
      - {name: standard, pooling: cls}
      - {name: smaat, defense: smaat}  # the layer is chosen by intrinsic dimension
    attacks:
      - &margin {kind: textfooler, examples: 80, max_share: 0.3}
      - {<<: *margin, name: textfooler_probability, score: probability}
      - adv_glue
    analysis: {dimension_texts: 300, projection_texts: 15}
