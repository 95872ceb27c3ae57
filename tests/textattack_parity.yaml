# The settings under which TextAttack 0.3.11 produced the outputs in ../shared/reference/:
#   snakemake --cores 2 --configfile tests/textattack_parity.yaml

data_dir: ../shared/data

studies:
  - name: sst2
    data: sst2
    encoder: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    train: none
    attacks:
      - name: pwws
        kind: pwws
        examples: 30
        order: file
        score: probability
        allow_antonyms: true
        stop_words: ../shared/reference/nltk_stopwords.txt
      - name: counterfitted
        kind: textfooler
        examples: 30
        order: file
        score: probability
        allow_antonyms: true
        part_of_speech: false
        similarity: null
        stop_words: ../shared/reference/textfooler_stopwords.txt
