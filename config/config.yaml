# The quick start: three poolings and a certified filter against injected words on the SMS Spam Collection.
# Every setting is described in docs/configuration.md.

data_dir: resources/data  # downloads land in <data_dir>/<corpus>/; files already there are used
results_dir: results      # the report is <results_dir>/<study>/report.html
device: auto              # auto | cpu | cuda

studies:
  - name: sms
    data: sms_spam        # sms_spam | enron_spam | lingspam | ag_news | imdb | sst2 | ...
    # sample: 3000        # a stratified subsample, for a first look at a large corpus
    encoder: google/bert_uncased_L-2_H-128_A-2  # BERT-tiny; any Hugging Face encoder or a folder
    max_length: 128       # tokens that the model reads
    seeds: [0, 1]         # each model is trained seeds x folds times
    folds: 3
    train: {epochs: 2, learning_rate: 3.0e-4, batch_size: 32}
    models:               # cls, mean, max, top<K>, and cls+mean, cls+max, cls+top<K>
      - cls               # the first is the baseline
      - top3
      - cls+top3
      # Proves, per message, that inserted text cannot undo its verdict: docs/monotone.md.
      - {defense: {kind: monotone, learning_rate: 1.0e-3}}
    attacks:
      - magic_words       # 15 words at the end of each test spam
      # An attacker who knows the model, on 50 spams of each fold and with few queries.
      - {kind: adaptive_injection, examples: 50, queries: 60, learning_queries: 1200}
      # - {kind: textfooler, examples: 50}  # docs/attacks.md has all kinds
    sweep: {budgets: [3, 8]}  # the magic words again, with fewer words and in other positions
    analysis: {dimension_texts: 300}
