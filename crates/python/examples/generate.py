"""Continues a text with a model from ONNX Runtime GenAI's builder. It needs `tokenizers`.

python generate.py FOLDER TOKENS PROMPT
"""

import json
import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import pellucid


def generate(folder: Path, prompt: str, most: int) -> str:
    config = json.loads((folder / "genai_config.json").read_text())["model"]
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    session = pellucid.InferenceSession(folder / config["decoder"]["filename"])
    names = [port.name for port in session.get_inputs()]
    pasts = [name for name in names if name.startswith("past_key_values")]
    decoder = session.decoder({name.replace("past_key_values", "present"): name for name in pasts})

    # Only the first step is fed a cache; the decoder carries it from there on.
    shape = (1, config["decoder"]["num_key_value_heads"], 0, config["decoder"]["head_size"])
    caches = {name: np.zeros(shape, np.float32) for name in pasts}
    tokens, seen = tokenizer.encode(prompt).ids, 0
    for _ in range(most):
        feed = {"input_ids": [tokens[seen:]], "attention_mask": np.ones((1, len(tokens)), np.int64)}
        if "position_ids" in names:
            feed["position_ids"] = np.arange(seen, len(tokens))[None]
        token = int(decoder.step(feed | caches)["logits"][0, -1].argmax())
        if np.isin(token, config["eos_token_id"]):
            break
        tokens, seen, caches = [*tokens, token], len(tokens), {}
    return str(tokenizer.decode(tokens))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    print(generate(Path(sys.argv[1]), sys.argv[3], int(sys.argv[2])))
