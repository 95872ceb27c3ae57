"""Figure captions by figure name, for `report.html` and `snakemake --report`."""

CAPTIONS = {
    "attack_success": "Attack success per model; lower is better. Each dot is one training run, "
    "and the black mark is the mean with its 95% interval.",
    "embedding_success": "Success of attacks on the word embeddings, which no sender of text can "
    "mount. Each dot is one run, and the black mark is the mean with its 95% interval.",
    "differences": "Each model's accuracy minus the baseline's, with 95% intervals; right is "
    "better. Filled marks stay significant after Holm's adjustment.",
    "clean_accuracy": "Accuracy without any attack. Each dot is one training run, and the black "
    "mark is the mean with its 95% interval.",
    "errors_by_length": "Errors without an attack by the length of the message, with 95% "
    "intervals.",
    "confusion": "What each class is taken for without an attack, in percent of its test texts "
    "over all runs.",
    "qwk": "Quadratic weighted kappa with the given scores, as the mean over prompts. Each dot is "
    "one training run, and the black mark is the mean with its 95% interval.",
    "range_gained": "What a text gains from injected words; lower is better. Each dot is one "
    "training run, and the black mark is the mean with its 95% interval.",
    "score_differences": "Each model minus the baseline, with 95% intervals. More QWK is better, "
    "and less gain. Filled marks stay significant after Holm's adjustment.",
    "gain_by_budget": "What a text gains from the first magic words by their budget and position. "
    "Lines are means over runs; the grey band is the baseline's 95% interval.",
    "k_sweep": "Attack success against K, with 95% intervals. Max pooling is K = 1. The grey band "
    "is the baseline's interval.",
    "budget_and_position": "Success of the first magic words by their budget and position. "
    "Lines are means over runs; the grey band is the baseline's 95% interval.",
    "cosine_shift": "How far the injection turns the pooled vector (1 - cosine). The two subsets "
    "hold only messages on which the baseline failed, which favours the other models.",
    "dimension_entry": "Share of dimensions in which an injected token is among the top K, over "
    "all attacked messages. Chance is what a random ranking of the same tokens would give. As in "
    "the paper, the diagnostic dimensions are those where these very messages score highest, which "
    "makes them harder to enter.",
    "token_drift": "How far the injection turns the states of the message's own tokens "
    "(mean of 1 - cosine). Theorem 1 of the Top-K paper assumes zero.",
    "trained_layer": "Accuracy against the layer whose input SMAAT perturbs, with 95% intervals. "
    "The last is the head. Dashed lines are the standard model.",
    "projection_error": "How far states lie from the subspace of the training texts (mean of "
    "1 - cosine), as a multiple of those texts' own error. Lines are means over runs.",
    "cost": "Attacked accuracy, with its 95% interval, against the time to train one run. A "
    "refitted model's time includes that of the run it started from.",
    "intrinsic_dimension": "Intrinsic dimension of the states of the training texts, by layer "
    "(0 is the embeddings). Lines are means over runs; bands reach from the lowest to the highest.",
}
