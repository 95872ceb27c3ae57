# The studies whose results robustpool 0.4.1 wrote into results/.
device: cpu
studies:
  - name: trained
    data: {path: messages.csv, positive: spam}
    encoder: ./encoder
    max_length: 16
    seeds: [0]
    folds: 2
    train: {epochs: 10, learning_rate: 1.0e-2, batch_size: 8}
    models: [cls, mean]
    attacks:
      - {kind: magic_words, budget: 3}
      - {kind: adaptive_injection, examples: 6, budget: 3, queries: 12, learning_queries: 100}
    sweep: null
  - name: finished
    data: {path: messages.csv, positive: spam}
    encoder: ./encoder
    train: none
