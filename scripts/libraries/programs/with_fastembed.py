"""Embeds sentences, in this process and in two workers."""

import sys

import numpy as np
from fastembed import TextEmbedding

SENTENCES = [
    "A cat sits on the mat.",
    "Rates rose again in March, by more than was forecast.",
    "Hi",
]

if __name__ == "__main__":
    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path="minilm")
    np.savez(
        sys.argv[1],
        vectors=list(model.embed(SENTENCES)),
        from_workers=list(model.embed(SENTENCES * 2, batch_size=2, parallel=2)),
    )
