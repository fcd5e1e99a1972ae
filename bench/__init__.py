"""The benchmark: the product, two baselines and a ceiling, on the same real servers."""
