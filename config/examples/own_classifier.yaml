# Attack a fine-tuned Hugging Face classifier as it is, on your own labelled file:
#   snakemake --cores 2 --configfile config/examples/own_classifier.yaml
# Put your classifier and your file in place of the two below.

studies:
  - name: own_classifier
    encoder: distilbert/distilbert-base-uncased-finetuned-sst-2-english  # a hub name or a folder
    train: none             # keep its weights and its head; every row is a test row
    max_length: 128
    data: {path: config/examples/reviews.csv, text: review, label: verdict}
    classes: [bad, good]    # your label for each output; leave out if the classifier names them so
    attacks:
      - {kind: textfooler, examples: 100, max_share: 0.3}
      - {kind: deepwordbug, examples: 100}
      - {kind: adaptive_injection, examples: 100, budget: 3}
