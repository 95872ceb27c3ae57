# The intrinsic dimension by layer of an encoder and of a decoder, before any fine-tuning:
#   snakemake --cores 2 --configfile config/examples/profiles.yaml -- results/{bert_base,distilgpt2}/profile

studies:
  - name: bert_base
    data: ag_news
    encoder: google-bert/bert-base-uncased
    max_length: 128
    models: [cls]
    analysis: {dimension_texts: 300}

  - name: distilgpt2
    data: sst2
    encoder: distilbert/distilgpt2  # a decoder is read by its last token
    max_length: 128
    models: [cls]
