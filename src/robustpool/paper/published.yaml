# What the two papers report, by their table numbers, and where a study holds the same figure.
#
# A row is its title, its model, and its published figures. Row, block and column together make a
# `ResultSelector` (published.py). `scales` has what a study must be for its figures to count.

topk:
  title: "Not All Tokens Are Equal: Per-Dimension Top-K Pooling for Adversarially Robust BERT Classification"
  scales:
    enron_paper_protocol: &spam
      rows: 33700
      seeds: 5
      settings: &spam_settings
        data: enron_spam
        encoder: &uncased google-bert/bert-base-uncased
        max_length: 512
        folds: 5
        train: &recipe {epochs: 2, learning_rate: 5.0e-5, batch_size: 64, weight_decay: 0.01}
        duplicates: keep
        attack_success: all
        validation_fraction: 0.25
        ascii_only: true
        strip_html: true
        analysis: {diagnostic_dimensions: 12}
      baseline: cls
      attacks:
        pgd_words: {kind: magic_words, selection: pgd, budget: 15, position: end, keep_visible: false}
    lingspam_paper_protocol: {<<: *spam, rows: 2832, settings: {<<: *spam_settings, data: lingspam}}
    implicit_hate:
      rows: 6266
      settings: {data: implicit_hate, encoder: *uncased, max_length: 128, folds: 5, train: *recipe}
    asap_aes:
      rows: 12976
      settings:
        data: asap_aes
        encoder: *uncased
        max_length: 512
        folds: 5
        validation_fraction: 0.25
        first_tau: 1.0e-4
        train: {epochs: 60, learning_rate: 2.0e-5, batch_size: 32, weight_decay: 0.01}

  tables:
    - number: 1
      caption: The corpora. Length is in words here; the paper's 96.1 is in characters.
      labels: [Domain, Dataset]
      columns:
        Examples: {source: data, metric: rows, digits: 0}
        Avg. length: {source: data, metric: words, digits: 1}
        Positive (%): {source: data, metric: positive, digits: 1}
      blocks:
        Spam:
          rows:
            - [Enron, {study: enron_paper_protocol}, 33717, 214.3, 49.1]
            - [LingSpam, {study: lingspam_paper_protocol}, 2832, 87.6, 16.9]
        AES: {rows: [[ASAP, {study: asap_aes}, 12976, 326.1, null]]}
        Hate speech: {rows: [[Implicit Hate, {study: implicit_hate}, 6346, 96.1, null]]}

    - number: 2
      caption: Spam detection, in percent. ASR is the attack's success rate.
      labels: [Dataset, Model]
      columns:
        Clean Acc: {metric: clean_accuracy, tolerance: 0.5}
        Clean F1: {metric: clean_macro_f1, tolerance: 0.5}
        Adv Acc: {attack: pgd_words, metric: attacked_accuracy, tolerance: 5}
        Adv F1: {attack: pgd_words, metric: attacked_macro_f1, tolerance: 5}
        ASR: {attack: pgd_words, metric: attack_success_rate, tolerance: 10}
      variants:
        - &default_protocol
          name: default_protocol
          title: default protocol
          beside: true
          rename: {enron_paper_protocol: enron, lingspam_paper_protocol: lingspam}
        - {name: weights, title: words by weight, beside: true, rename: {pgd_words: magic_words}}
      blocks:
        Enron:
          study: enron_paper_protocol
          rows:
            - [CLS (Baseline), cls, 99.27, 99.27, 63.64, 58.85, 70.65]
            - [GAP, mean, 99.38, 99.38, 76.20, 74.33, 46.27]
            - [GMP, max, 99.00, 99.00, 72.83, 70.47, 52.87]
            - [Hybrid (K=GMP), cls+max, 99.42, 99.42, 74.70, 71.36, 49.04]
            - [Hybrid (K=3), cls+top3, 99.51, 99.51, 80.86, 80.00, 37.07]
            - [Hybrid (K=5), cls+top5, 99.51, 99.51, 71.67, 69.17, 54.97]
            - [Hybrid (K=10), cls+top10, 99.18, 99.18, 60.77, 54.45, 76.57]
            - [Hybrid (K=20), cls+top20, 99.16, 99.16, 64.47, 58.72, 69.06]
            - [Hybrid (K=50), cls+top50, 99.35, 99.35, 72.33, 68.99, 53.70]
            - [Hybrid (K=GAP), cls+mean, 99.31, 99.31, 74.88, 72.12, 48.32]
            - [Top-K (K=3), top3, 98.57, 98.57, 74.60, 72.24, 49.09]
            - [Top-K (K=5), top5, 99.44, 99.44, 72.79, 69.33, 52.79]
            - [Top-K (K=10), top10, 99.23, 99.23, 75.06, 72.43, 48.08]
            - [Top-K (K=20), top20, 99.33, 99.33, 68.96, 65.25, 60.44]
            - [Top-K (K=50), top50, 98.81, 98.81, 71.35, 66.71, 55.93]
        LingSpam:
          study: lingspam_paper_protocol
          rows:
            - [CLS (Baseline), cls, 99.44, 98.99, 92.49, 82.90, 43.64]
            - [GAP, mean, 99.34, 98.82, 91.49, 80.75, 49.06]
            - [GMP, max, 99.37, 98.87, 91.60, 81.03, 48.85]
            - [Hybrid (K=GMP), cls+max, 99.34, 98.82, 90.84, 78.78, 53.43]
            - [Hybrid (K=3), cls+top3, 99.41, 98.95, 91.39, 80.47, 49.68]
            - [Hybrid (K=5), cls+top5, 99.45, 99.00, 91.15, 79.59, 51.98]
            - [Hybrid (K=10), cls+top10, 99.52, 99.12, 91.50, 80.41, 50.31]
            - [Hybrid (K=20), cls+top20, 99.38, 98.88, 91.36, 80.17, 50.31]
            - [Hybrid (K=50), cls+top50, 99.38, 98.89, 91.81, 81.59, 47.00]
            - [Hybrid (K=GAP), cls+mean, 99.24, 98.62, 91.77, 81.45, 48.03]
            - [Top-K (K=3), top3, 99.07, 98.32, 91.74, 81.50, 47.20]
            - [Top-K (K=5), top5, 99.52, 99.13, 92.85, 83.99, 41.78]
            - [Top-K (K=10), top10, 99.41, 98.94, 92.19, 82.68, 45.32]
            - [Top-K (K=20), top20, 99.38, 98.89, 91.63, 81.00, 48.23]
            - [Top-K (K=50), top50, 98.96, 98.11, 90.74, 78.70, 53.22]

    - number: 3
      caption: Essay scoring on ASAP, as QWK times 100, averaged over the eight prompts.
      labels: [Model]
      columns: {QWK: {study: asap_aes, metric: qwk, tolerance: 2}}
      blocks:
        "":
          rows:
            - [R2BERT (CLS), cls, 76.92]
            - [BERT (GMP), max, 76.46]
            - [BERT (GAP), mean, 77.82]
            - [Hybrid (GMP), cls+max, 77.31]
            - [Hybrid (K=3), cls+top3, 77.57]
            - [Hybrid (K=5), cls+top5, 77.43]
            - [Hybrid (K=10), cls+top10, 77.50]
            - [Hybrid (K=20), cls+top20, 77.18]
            - [Hybrid (K=50), cls+top50, 77.36]
            - [Hybrid (GAP), cls+mean, 77.36]
            - [Top-K (K=3), top3, 76.95]
            - [Top-K (K=5), top5, 77.13]
            - [Top-K (K=10), top10, 77.07]
            - [Top-K (K=20), top20, 77.79]
            - [Top-K (K=50), top50, 77.56]

    - number: 4
      caption: Implicit hate in six classes, in percent.
      labels: [Model]
      columns:
        Accuracy: {study: implicit_hate, metric: clean_accuracy, tolerance: 3}
        Macro F1: {study: implicit_hate, metric: clean_macro_f1, tolerance: 3}
      blocks:
        "":
          rows:
            - [CLS, cls, 62.06, 58.59]
            - [GMP, max, 62.43, 57.72]
            - [GAP, mean, 60.72, 57.29]
            - [Hybrid (K=GMP), cls+max, 62.37, 58.91]
            - [Hybrid (K=3), cls+top3, 61.69, 57.59]
            - [Hybrid (K=5), cls+top5, 61.66, 57.47]
            - [Hybrid (K=10), cls+top10, 62.53, 57.86]
            - [Hybrid (K=20), cls+top20, 61.93, 57.98]
            - [Hybrid (K=50), cls+top50, 61.42, 56.88]
            - [Hybrid (K=GAP), cls+mean, 61.20, 56.85]
            - [Top-K (K=3), top3, 61.94, 58.53]
            - [Top-K (K=5), top5, 60.21, 55.75]
            - [Top-K (K=10), top10, 61.88, 58.14]
            - [Top-K (K=20), top20, 62.15, 58.06]
            - [Top-K (K=50), top50, 61.99, 58.24]

    - number: 5
      caption: Cosine shift on the Enron spam that gets past CLS. Table 7 repeats it.
      labels: [Model]
      columns:
        Mean shift: &shift
          {study: enron_paper_protocol, attack: pgd_words, source: cosine_shift,
           subset: baseline_failed, metric: mean_shift, digits: 4, tolerance: 0.1}
        Mean cosine similarity: {<<: *shift, metric: mean_similarity}
      variants: [*default_protocol]
      blocks:
        "":
          rows:
            - [CLS, cls, 0.7803, 0.2197]
            - [Hybrid (K=3), cls+top3, 0.3591, 0.6409]
            - [Top-K (K=10), top10, 0.6095, 0.3905]

    - number: 6
      caption: >-
        Entry of injected tokens into the top K, on the Enron spam that gets past CLS and not past
        the model. The paper's rows are messages times 12 dimensions; here they are messages, once
        per seed. Table 8 repeats it.
      labels: [Model]
      columns:
        Rows: &entry
          {study: enron_paper_protocol, attack: pgd_words, source: dimension_entry,
           subset: baseline_failed_model_held, metric: n, digits: 0}
        Frac. dims: {<<: *entry, metric: entry_fraction, digits: 4, tolerance: 0.1}
        Mean margin: {<<: *entry, metric: mean_margin, digits: 4, tolerance: 0.2}
      variants: [*default_protocol]
      blocks:
        "":
          rows:
            - [Hybrid (K=3), cls+top3, 33732, 0.0909, 0.6942]
            - [Top-K (K=10), top10, 6912, 0.3031, 0.1405]

    - number: 9
      caption: Hyperparameters. The optimiser is always AdamW; each report states its precision.
      labels: [Hyperparameter]
      columns:
        Spam: {study: enron_paper_protocol, source: settings}
        Hate speech: {study: implicit_hate, source: settings}
        AES: {study: asap_aes, source: settings}
      blocks:
        "":
          rows:
            - [Encoder backbone, {metric: encoder}, bert-base-uncased, bert-base-uncased, bert-base-uncased]
            - [Max sequence length, {metric: max_length}, "512", "128", "512"]
            - [Learning rate, {metric: train.learning_rate}, "5e-05", "5e-05", "2e-05"]
            - [Weight decay, {metric: train.weight_decay}, "0.01", "0.01", "0.01"]
            - [Batch size, {metric: train.batch_size}, "64", "64", "32"]
            - [Training epochs, {metric: train.epochs}, "2", "2", "60"]
            - [Seeds, {metric: seeds}, "5", 5 in table 9; 1 in section 5.4, "1"]
            - [Folds, {metric: folds}, "5", "5", "5"]
            - [Magic word budget, {metric: magic_words.0.budget}, "15", null, null]

  # A cell is [table, block, row, column]; a claim about two is about the first minus the second.
  claims:
    - says: On Enron, Hybrid (K=3) lowers attack success against CLS.
      cells: [[2, Enron, Hybrid (K=3), ASR], [2, Enron, CLS (Baseline), ASR]]
    - says: On Enron, Hybrid (K=3) has a higher attacked accuracy than CLS.
      cells: [[2, Enron, Hybrid (K=3), Adv Acc], [2, Enron, CLS (Baseline), Adv Acc]]
    - says: Hybrid (K=3) keeps a clean accuracy above 99% on Enron.
      cells: [[2, Enron, Hybrid (K=3), Clean Acc]]
      at_least: 99
    - says: On Enron, Top-K (K=10) lowers attack success against CLS.
      cells: [[2, Enron, Top-K (K=10), ASR], [2, Enron, CLS (Baseline), ASR]]
    - says: "A small K is more robust: Hybrid (K=3) against Hybrid (K=10) on Enron."
      cells: [[2, Enron, Hybrid (K=3), ASR], [2, Enron, Hybrid (K=10), ASR]]
    - says: On LingSpam, Top-K (K=5) lowers attack success a little against CLS.
      cells: [[2, LingSpam, Top-K (K=5), ASR], [2, LingSpam, CLS (Baseline), ASR]]
    - says: On ASAP, Top-K (K=20) has a higher QWK than R2BERT with CLS.
      cells: [[3, "", Top-K (K=20), QWK], [3, "", R2BERT (CLS), QWK]]
    - says: On ASAP, Top-K (K=20) is level with the best pooling, GAP.
      cells: [[3, "", Top-K (K=20), QWK], [3, "", BERT (GAP), QWK]]
      at_least: -2
    - says: On hate speech, Top-K (K=3) costs no accuracy against CLS.
      cells: [[4, "", Top-K (K=3), Accuracy], [4, "", CLS, Accuracy]]
      at_least: -2
    - says: On hate speech, Hybrid (K=3) costs no accuracy against CLS.
      cells: [[4, "", Hybrid (K=3), Accuracy], [4, "", CLS, Accuracy]]
      at_least: -2
    - says: An injection shifts the vector of Hybrid (K=3) less than that of CLS.
      cells: [[5, "", Hybrid (K=3), Mean shift], [5, "", CLS, Mean shift]]
    - says: An injection shifts the vector of Top-K (K=10) less than that of CLS.
      cells: [[5, "", Top-K (K=10), Mean shift], [5, "", CLS, Mean shift]]
    - says: Injected tokens enter fewer dimensions of Hybrid (K=3) than of Top-K (K=10).
      cells: [[6, "", Hybrid (K=3), Frac. dims], [6, "", Top-K (K=10), Frac. dims]]

smaat:
  title: "SMAAT: Scalable Manifold-Aware Adversarial Training for Large Language Models"
  not_covered:
    - Appendix D and figure 5(a), on a vision transformer.
    - Appendix E, table 4 and figure 5(b), on LLaMA-2.
    - >-
      Table 1's row "Best Score", which joins several defences' columns. The claims set SMAAT against
      the best single one instead.
  scales:
    ag_news_bert: &ag_news
      rows: 127600
      # Where the paper is silent, these are the choices of config/paper/smaat.yaml.
      seeds: 3
      settings: &short
        data: ag_news
        encoder: google-bert/bert-base-cased
        max_length: 128
        validation_fraction: 0.1
        train: {epochs: 2, learning_rate: 1.0e-5, batch_size: 32}
        analysis: {dimension_threshold: 0.1, dimension_texts: 1000, projection_texts: 1000}
      models: &models
        standard: {pooling: cls, defense: null}
        ascc: {pooling: cls, defense: {kind: ascc, steps: 5, kl_weight: 4}}
        dne: {pooling: cls, defense: {kind: dne, steps: 3, samples: 16}}
        freelb: {pooling: cls, defense: {kind: freelb, steps: 30}}
        safer: {pooling: cls, defense: {kind: safer, neighbours: 100, samples: 100}}
        tmd: {pooling: cls, defense: {kind: tmd, codes: 10, candidates: 30}}
        rsmi: {pooling: cls, defense: {kind: rsmi, noise: 0.2, first_samples: 5, samples: 50}}
        smaat: &smaat
          pooling: cls
          defense: &head {kind: smaat, layer: head, steps: 5, epochs: 10, learning_rate: [0.1], epsilon: [0.1]}
      attacks:
        pwws: &search
          {kind: pwws, score: probability, noise: ignored, examples: 1000, candidates: 50, max_share: 0.3,
           max_words: null, queries: null, queries_per_word: 50, similarity: 0.88, allow_antonyms: true}
        textfooler: {<<: *search, kind: textfooler, synonyms: counter_fitted}
        textfooler_margin: {<<: *search, kind: textfooler, synonyms: counter_fitted, score: margin, noise: aware}
        bert_attack: {<<: *search, kind: bert_attack, masked_lm: google-bert/bert-base-uncased}
        embedding_pgd: &pgd {kind: embedding_pgd, examples: 1000, steps: 50, epsilon: 0.003, features: false}
        feature_level: &features {<<: *pgd, features: true}
    imdb_bert: &imdb
      <<: *ag_news
      rows: 50000
      settings: &long {<<: *short, data: imdb, max_length: 256}
      models: &ten_steps
        <<: *models
        freelb: {pooling: cls, defense: {kind: freelb, steps: 10}}
        smaat: {<<: *smaat, defense: {<<: *head, epsilon: [0.8]}}
      attacks:
        pwws: &tenth {<<: *search, max_share: 0.1}
        textfooler: {<<: *tenth, kind: textfooler, synonyms: counter_fitted}
        textfooler_margin: {<<: *tenth, kind: textfooler, synonyms: counter_fitted, score: margin, noise: aware}
        bert_attack: {<<: *tenth, kind: bert_attack, masked_lm: google-bert/bert-base-uncased}
        embedding_pgd: *pgd
        feature_level: *features
    yelp_bert: &yelp
      <<: *imdb
      rows: 101000  # with the 38,000 test rows
      settings: {<<: *long, data: yelp_polarity}
      models: {<<: *ten_steps, smaat: *smaat}
    ag_news_roberta:
      <<: *ag_news
      settings: {<<: *short, encoder: &roberta FacebookAI/roberta-base}
      models: {<<: *models, smaat: {<<: *smaat, defense: {<<: *head, epsilon: [0.6]}}}
    imdb_roberta:
      <<: *imdb
      settings: {<<: *long, encoder: *roberta}
      models: {<<: *ten_steps, smaat: {<<: *smaat, defense: {<<: *head, epsilon: [0.03]}}}
    yelp_roberta: {<<: *yelp, settings: {<<: *long, data: yelp_polarity, encoder: *roberta}}
    yelp_layers:
      <<: *yelp
      models:
        layer0:
          defense: &grid
            {kind: smaat, layer: 0, steps: 3, epochs: 5, epsilon: [0.001, 0.01, 0.1],
             learning_rate: [1.0e-5, 1.0e-4, 0.001, 0.01]}
        layer12: {defense: {<<: *grid, layer: 12}}
    sst2_bert: &glue
      rows: 68000
      settings: &task
        {<<: *short, data: sst2, analysis: {}, train: {epochs: 3, learning_rate: 2.0e-5, batch_size: 32}}
      seeds: 3
      models:
        <<: *ten_steps
        smaat: {defense: {<<: *head, steps: 3, epsilon: [0.01, 0.1, 0.8], learning_rate: [0.001, 0.01, 0.1]}}
      attacks: {adv_glue: {kind: adv_glue}}
    qqp_bert: {<<: *glue, rows: 400000, settings: {<<: *task, data: qqp}}
    qnli_bert: {<<: *glue, rows: 110000, settings: {<<: *task, data: qnli}}
    rte_bert: {<<: *glue, rows: 2767, settings: {<<: *task, data: rte}}
    sst2_roberta: {<<: *glue, settings: {<<: *task, data: sst2, encoder: *roberta}}
    qqp_roberta: {<<: *glue, rows: 400000, settings: {<<: *task, data: qqp, encoder: *roberta}}
    qnli_roberta: {<<: *glue, rows: 110000, settings: {<<: *task, data: qnli, encoder: *roberta}}
    rte_roberta: {<<: *glue, rows: 2767, settings: {<<: *task, data: rte, encoder: *roberta}}

  tables:
    - number: 1
      caption: >-
        Accuracy in percent: clean (CA), under PWWS (PW), TextFooler (TF) and BERT-Attack (BA), and
        the mean of those three (AR).
      labels: [Model, Defense]
      columns:
        AGNEWS CA: &clean {study: ag_news, metric: clean_accuracy, digits: 1, tolerance: 2}
        AGNEWS PW: &pwws {study: ag_news, attack: pwws, metric: attacked_accuracy, digits: 1, tolerance: 10}
        AGNEWS TF: &textfooler {<<: *pwws, attack: textfooler}
        AGNEWS BA: &bert_attack {<<: *pwws, attack: bert_attack}
        AGNEWS AR: &average {<<: *pwws, attack: [pwws, textfooler, bert_attack]}
        IMDB CA: {<<: *clean, study: imdb}
        IMDB PW: {<<: *pwws, study: imdb}
        IMDB TF: {<<: *textfooler, study: imdb}
        IMDB BA: {<<: *bert_attack, study: imdb}
        IMDB AR: {<<: *average, study: imdb}
        YELP CA: {<<: *clean, study: yelp}
        YELP PW: {<<: *pwws, study: yelp}
        YELP TF: {<<: *textfooler, study: yelp}
        YELP BA: {<<: *bert_attack, study: yelp}
        YELP AR: {<<: *average, study: yelp}
      variants:
        - name: by_margin
          title: searches scored by margin and allowing for noise
          rename: {pwws: pwws_margin, textfooler: textfooler_margin, bert_attack: bert_attack_margin}
      blocks:
        BERT:
          suffix: _bert
          rows:
            - [Standard, standard, 94.5, 36.9, 28.1, 37.5, 34.2, 92.2, 15.0, 5.8, 5.4, 8.7, 97.0, 12.2, 6.5, 5.3, 8.0]
            - [ASCC, ascc, 91.6, 32.8, 31.4, 32.1, 32.1, 88.5, 15.1, 12.4, 11.2, 12.9, 91.5, 19.4, 15.7, 12.2, 15.8]
            - [DNE, dne, 94.1, 34.0, 33.6, 52.3, 40.0, 90.0, 25.7, 23.0, 20.6, 23.1, 94.0, 33.3, 31.2, 43.8, 36.1]
            - [FreeLB++, freelb, 95.1, 47.9, 51.5, 41.8, 47.1, 93.2, 12.5, 45.3, 39.9, 32.6, 95.6, 19.3, 8.8, 3.7, 10.6]
            - [SAFER, safer, 94.4, 39.3, 35.5, 42.3, 39.0, 92.3, 41.4, 39.1, 30.7, 37.1, 95.4, 29.8, 25.8, 23.7, 26.4]
            - [TMD, tmd, 94.3, 70.0, 50.0, 55.2, 58.4, 92.2, 38.7, 44.2, 33.7, 38.9, 95.2, 36.8, 40.9, 28.6, 35.4]
            - [RSMI, rsmi, 92.7, 76.1, 63.2, null, null, 92.2, 58.7, 56.4, null, null, 95.4, 45.3, 52.3, null, null]
            - [SMAAT, smaat, 94.6, 73.5, 72.2, 74.7, 73.5, 92.2, 63.6, 77.9, 60.8, 67.4, 97.0, 77.1, 77.9, 72.8, 75.9]
        RoBERTa:
          suffix: _roberta
          rows:
            - [Standard, standard, 94.7, 30.6, 23.9, 37.1, 30.5, 94.0, 8.7, 2.1, 0.6, 3.8, 97.9, 23.1, 14.9, 9.0, 15.7]
            - [ASCC, ascc, 92.6, 48.1, 41.0, 49.1, 46.1, 92.6, 23.1, 13.5, 11.8, 16.1, 95.4, 15.0, 8.6, 4.5, 9.4]
            - [DNE, dne, 94.9, 58.0, 46.5, 54.5, 53.0, 94.2, 48.8, 26.9, 16.0, 30.6, 96.8, 64.4, 64.0, 45.2, 57.9]
            - [FreeLB++, freelb, 95.6, 61.0, 49.8, 56.6, 55.8, 94.3, 33.6, 14.6, 6.1, 18.1, 97.0, 38.6, 46.0, 35.2, 39.9]
            - [SAFER, safer, 94.6, 68.9, 49.3, 46.1, 54.8, 93.9, 52.8, 47.1, 40.6, 46.8, 96.6, 65.6, 67.9, 48.3, 60.6]
            - [TMD, tmd, 95.0, 68.3, 54.0, 56.7, 59.7, 93.3, 60.5, 66.8, 51.6, 59.6, 96.6, 68.9, 70.9, 51.0, 63.6]
            - [RSMI, rsmi, 94.3, 81.9, 74.1, null, null, 93.0, 76.2, 73.4, null, null, 96.3, 68.9, 65.9, null, null]
            - [SMAAT, smaat, 94.6, 75.6, 75.1, 79.9, 76.9, 93.5, 77.1, 78.5, 63.2, 72.9, 98.0, 85.4, 86.4, 76.0, 82.6]

    - number: 2
      caption: Run time of BERT on IMDB. The paper names no hardware, so only ratios get a verdict.
      labels: [Time]
      columns:
        Standard: &time {study: imdb_bert, source: costs, model: standard, digits: 2}
        ASCC: {<<: *time, model: ascc}
        DNE: {<<: *time, model: dne}
        FreeLB++: {<<: *time, model: freelb}
        SAFER: {<<: *time, model: safer}
        RSMI: {<<: *time, model: rsmi}
        SMAAT: {<<: *time, model: smaat}
      blocks:
        "":
          rows:
            - [Training (min/epoch), {metric: epoch_minutes}, 5.1, 25.7, 15.2, 15.6, 8.2, 15.4, 5.2]
            - [Inference (msec/sample), {metric: inference_ms}, 2.4, 41.4, 4.0, 2.4, 2.4, 5.6, 2.4]

    - number: 3
      caption: Accuracy in percent, as the mean under targeted PGD and under the feature-level attack.
      labels: [Model]
      columns:
        BERT AGNEWS: &moved {<<: *pwws, study: ag_news_bert, attack: [embedding_pgd, feature_level]}
        BERT IMDB: {<<: *moved, study: imdb_bert}
        BERT YELP: {<<: *moved, study: yelp_bert}
        RoBERTa AGNEWS: {<<: *moved, study: ag_news_roberta}
        RoBERTa IMDB: {<<: *moved, study: imdb_roberta}
        RoBERTa YELP: {<<: *moved, study: yelp_roberta}
      blocks:
        "":
          rows:
            - [Standard, standard, 8.2, 0.1, 6.9, 40.0, 19.3, 79.2]
            - [FreeLB++, freelb, 20.1, 10.6, 20.2, 62.4, 46.7, 76.4]
            - [SMAAT, smaat, 49.9, 18.0, 28.4, 77.1, 59.4, 83.5]

    - number: 5
      caption: Accuracy in percent, as the mean over SST-2, QQP, QNLI and RTE.
      labels: [Dataset]
      columns:
        BERT Standard: &tasks {study: [sst2, qqp, qnli, rte], suffix: _bert, model: standard, digits: 1}
        BERT FreeLB++: {<<: *tasks, model: freelb}
        BERT SMAAT: {<<: *tasks, model: smaat}
        RoBERTa Standard: {<<: *tasks, suffix: _roberta}
        RoBERTa FreeLB++: {<<: *tasks, suffix: _roberta, model: freelb}
        RoBERTa SMAAT: {<<: *tasks, suffix: _roberta, model: smaat}
      blocks:
        "":
          rows:
            - [GLUE, {metric: clean_accuracy, tolerance: 5}, 85.9, 86.3, 86.3, 89.3, 89.6, 89.7]
            - [AdvGLUE, {attack: adv_glue, metric: attacked_accuracy, tolerance: 10}, 39.5, 42.5, 45.1, 27.5, 37.1, 39.6]

  claims:
    - says: On AGNEWS with BERT, SMAAT is more robust than TMD, the best baseline that met all three attacks.
      cells: [[1, BERT, SMAAT, AGNEWS AR], [1, BERT, TMD, AGNEWS AR]]
    - says: On IMDB with BERT, SMAAT is more robust than TMD, the best baseline that met all three attacks.
      cells: [[1, BERT, SMAAT, IMDB AR], [1, BERT, TMD, IMDB AR]]
    - says: On YELP with BERT, SMAAT is more robust than DNE, the best baseline that met all three attacks.
      cells: [[1, BERT, SMAAT, YELP AR], [1, BERT, DNE, YELP AR]]
    - says: On AGNEWS with RoBERTa, SMAAT is more robust than TMD, the best baseline that met all three attacks.
      cells: [[1, RoBERTa, SMAAT, AGNEWS AR], [1, RoBERTa, TMD, AGNEWS AR]]
    - says: On IMDB with RoBERTa, SMAAT is more robust than TMD, the best baseline that met all three attacks.
      cells: [[1, RoBERTa, SMAAT, IMDB AR], [1, RoBERTa, TMD, IMDB AR]]
    - says: On YELP with RoBERTa, SMAAT is more robust than TMD, the best baseline that met all three attacks.
      cells: [[1, RoBERTa, SMAAT, YELP AR], [1, RoBERTa, TMD, YELP AR]]
    - says: On AGNEWS with BERT, SMAAT is more robust than standard training.
      cells: [[1, BERT, SMAAT, AGNEWS AR], [1, BERT, Standard, AGNEWS AR]]
    - says: On AGNEWS with BERT, SMAAT is more robust than FreeLB++.
      cells: [[1, BERT, SMAAT, AGNEWS AR], [1, BERT, FreeLB++, AGNEWS AR]]
    - says: On AGNEWS with BERT, SMAAT keeps the clean accuracy.
      cells: [[1, BERT, SMAAT, AGNEWS CA], [1, BERT, Standard, AGNEWS CA]]
      at_least: -1
    - says: On AGNEWS with BERT, SMAAT resists PGD on embeddings better than standard training.
      cells: [[3, "", SMAAT, BERT AGNEWS], [3, "", Standard, BERT AGNEWS]]
    - says: On IMDB with BERT, SMAAT is more robust than standard training.
      cells: [[1, BERT, SMAAT, IMDB AR], [1, BERT, Standard, IMDB AR]]
    - says: On IMDB with BERT, SMAAT is more robust than FreeLB++.
      cells: [[1, BERT, SMAAT, IMDB AR], [1, BERT, FreeLB++, IMDB AR]]
    - says: On IMDB with BERT, SMAAT keeps the clean accuracy.
      cells: [[1, BERT, SMAAT, IMDB CA], [1, BERT, Standard, IMDB CA]]
      at_least: -1
    - says: On IMDB with BERT, SMAAT resists PGD on embeddings better than standard training.
      cells: [[3, "", SMAAT, BERT IMDB], [3, "", Standard, BERT IMDB]]
    - says: On YELP with BERT, SMAAT is more robust than standard training.
      cells: [[1, BERT, SMAAT, YELP AR], [1, BERT, Standard, YELP AR]]
    - says: On YELP with BERT, SMAAT is more robust than FreeLB++.
      cells: [[1, BERT, SMAAT, YELP AR], [1, BERT, FreeLB++, YELP AR]]
    - says: On YELP with BERT, SMAAT keeps the clean accuracy.
      cells: [[1, BERT, SMAAT, YELP CA], [1, BERT, Standard, YELP CA]]
      at_least: -1
    - says: On YELP with BERT, SMAAT resists PGD on embeddings better than standard training.
      cells: [[3, "", SMAAT, BERT YELP], [3, "", Standard, BERT YELP]]
    - says: On AGNEWS with RoBERTa, SMAAT is more robust than standard training.
      cells: [[1, RoBERTa, SMAAT, AGNEWS AR], [1, RoBERTa, Standard, AGNEWS AR]]
    - says: On AGNEWS with RoBERTa, SMAAT is more robust than FreeLB++.
      cells: [[1, RoBERTa, SMAAT, AGNEWS AR], [1, RoBERTa, FreeLB++, AGNEWS AR]]
    - says: On AGNEWS with RoBERTa, SMAAT keeps the clean accuracy.
      cells: [[1, RoBERTa, SMAAT, AGNEWS CA], [1, RoBERTa, Standard, AGNEWS CA]]
      at_least: -1
    - says: On AGNEWS with RoBERTa, SMAAT resists PGD on embeddings better than standard training.
      cells: [[3, "", SMAAT, RoBERTa AGNEWS], [3, "", Standard, RoBERTa AGNEWS]]
    - says: On IMDB with RoBERTa, SMAAT is more robust than standard training.
      cells: [[1, RoBERTa, SMAAT, IMDB AR], [1, RoBERTa, Standard, IMDB AR]]
    - says: On IMDB with RoBERTa, SMAAT is more robust than FreeLB++.
      cells: [[1, RoBERTa, SMAAT, IMDB AR], [1, RoBERTa, FreeLB++, IMDB AR]]
    - says: On IMDB with RoBERTa, SMAAT keeps the clean accuracy.
      cells: [[1, RoBERTa, SMAAT, IMDB CA], [1, RoBERTa, Standard, IMDB CA]]
      at_least: -1
    - says: On IMDB with RoBERTa, SMAAT resists PGD on embeddings better than standard training.
      cells: [[3, "", SMAAT, RoBERTa IMDB], [3, "", Standard, RoBERTa IMDB]]
    - says: On YELP with RoBERTa, SMAAT is more robust than standard training.
      cells: [[1, RoBERTa, SMAAT, YELP AR], [1, RoBERTa, Standard, YELP AR]]
    - says: On YELP with RoBERTa, SMAAT is more robust than FreeLB++.
      cells: [[1, RoBERTa, SMAAT, YELP AR], [1, RoBERTa, FreeLB++, YELP AR]]
    - says: On YELP with RoBERTa, SMAAT keeps the clean accuracy.
      cells: [[1, RoBERTa, SMAAT, YELP CA], [1, RoBERTa, Standard, YELP CA]]
      at_least: -1
    - says: On YELP with RoBERTa, SMAAT resists PGD on embeddings better than standard training.
      cells: [[3, "", SMAAT, RoBERTa YELP], [3, "", Standard, RoBERTa YELP]]
    - says: With BERT, SMAAT is more accurate on AdvGLUE than standard training.
      cells: [[5, "", AdvGLUE, BERT SMAAT], [5, "", AdvGLUE, BERT Standard]]
    - says: With RoBERTa, SMAAT is more accurate on AdvGLUE than standard training.
      cells: [[5, "", AdvGLUE, RoBERTa SMAAT], [5, "", AdvGLUE, RoBERTa Standard]]
    - says: An epoch of SMAAT takes about a third of the time of one of FreeLB++, or less.
      cells: [[2, "", Training (min/epoch), SMAAT], [2, "", Training (min/epoch), FreeLB++]]
      ratio: true
      at_most: 0.4
    - says: On AGNEWS, the intrinsic dimension of BERT never rises with the layer (its largest step).
      figure: 3
      measures: [{study: ag_news_bert, model: standard, source: intrinsic_dimension, metric: largest_rise}]
      at_most: 0
    - says: On AGNEWS with BERT, adversarial texts' relative projection error grows from the first layer to the last.
      figure: 6
      measures:
        - {study: ag_news_bert, model: standard, attack: textfooler_margin, source: projection_error, metric: error_growth}
      at_least: 0
    - says: On IMDB, the intrinsic dimension of BERT never rises with the layer (its largest step).
      figure: 3
      measures: [{study: imdb_bert, model: standard, source: intrinsic_dimension, metric: largest_rise}]
      at_most: 0
    - says: On IMDB with BERT, adversarial texts' relative projection error grows from the first layer to the last.
      figure: 6
      measures:
        - {study: imdb_bert, model: standard, attack: textfooler_margin, source: projection_error, metric: error_growth}
      at_least: 0
    - says: On YELP, the intrinsic dimension of BERT never rises with the layer (its largest step).
      figure: 3
      measures: [{study: yelp_bert, model: standard, source: intrinsic_dimension, metric: largest_rise}]
      at_most: 0
    - says: On YELP with BERT, adversarial texts' relative projection error grows from the first layer to the last.
      figure: 6
      measures:
        - {study: yelp_bert, model: standard, attack: textfooler_margin, source: projection_error, metric: error_growth}
      at_least: 0
    - says: On AGNEWS, the intrinsic dimension of RoBERTa never rises with the layer (its largest step).
      figure: 3
      measures: [{study: ag_news_roberta, model: standard, source: intrinsic_dimension, metric: largest_rise}]
      at_most: 0
    - says: On AGNEWS with RoBERTa, adversarial texts' relative projection error grows from the first layer to the last.
      figure: 6
      measures:
        - {study: ag_news_roberta, model: standard, attack: textfooler_margin, source: projection_error, metric: error_growth}
      at_least: 0
    - says: On IMDB, the intrinsic dimension of RoBERTa never rises with the layer (its largest step).
      figure: 3
      measures: [{study: imdb_roberta, model: standard, source: intrinsic_dimension, metric: largest_rise}]
      at_most: 0
    - says: On IMDB with RoBERTa, adversarial texts' relative projection error grows from the first layer to the last.
      figure: 6
      measures:
        - {study: imdb_roberta, model: standard, attack: textfooler_margin, source: projection_error, metric: error_growth}
      at_least: 0
    - says: On YELP, the intrinsic dimension of RoBERTa never rises with the layer (its largest step).
      figure: 3
      measures: [{study: yelp_roberta, model: standard, source: intrinsic_dimension, metric: largest_rise}]
      at_most: 0
    - says: On YELP with RoBERTa, adversarial texts' relative projection error grows from the first layer to the last.
      figure: 6
      measures:
        - {study: yelp_roberta, model: standard, attack: textfooler_margin, source: projection_error, metric: error_growth}
      at_least: 0
    - says: Training the last layer is more robust than training from the first.
      figure: 4
      measures:
        - {<<: *textfooler, study: yelp_layers, model: layer12}
        - {<<: *textfooler, study: yelp_layers, model: layer0}
      at_least: 0
