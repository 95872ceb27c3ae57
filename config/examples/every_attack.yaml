# Every attack but magic words, against a published classifier on SST-2's dev rows:
#   snakemake --cores 2 --configfile config/examples/every_attack.yaml
# docs/attacks.md has the results.

studies:
  - name: every_attack
    data: sst2
    encoder: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    train: none
    max_length: 128
    attacks:
      - {kind: pwws, examples: &examples 30}
      - {kind: textfooler, examples: *examples}
      - {name: textfooler_strict, kind: textfooler, examples: *examples, strict: true}
      - {name: textfooler_probability, kind: textfooler, examples: *examples, score: probability}
      - {kind: bert_attack, examples: *examples, candidates: 8}
      - {kind: deepwordbug, examples: *examples}
      - {kind: hotflip, examples: *examples}
      - {kind: adaptive_injection, examples: *examples, budget: 3, queries: 100, learning_queries: 600}
      - {name: universal, kind: adaptive_injection, mode: universal, examples: *examples, budget: 3, learning_queries: 1500}
      - {kind: embedding_pgd, examples: *examples}
      - {name: pgd_features, kind: embedding_pgd, examples: *examples, features: true}
      - adv_glue
