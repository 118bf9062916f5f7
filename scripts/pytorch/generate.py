#!/usr/bin/env python3
"""Export SmolLM2 with a static cache, and check that pellucid generates eager PyTorch's tokens
with no copy of the cache.

    generate.py DIR

It needs the `pellucid` package beside PyTorch. The program is written to DIR, unless it is there.
"""

import json
import logging
import sys
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The history of the printing press begins"
TOKENS = 64
ROOM = 128


def export(folder: Path) -> None:
    import torch
    import transformers
    from transformers.integrations.executorch import convert_and_export_with_cache

    model: Any = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(NAME)(PROMPT, return_tensors="pt")
    tokens = model.generate(**prompt, do_sample=False, max_new_tokens=TOKENS, eos_token_id=None)
    model.generation_config = transformers.GenerationConfig(
        use_cache=True,
        cache_implementation="static",
        cache_config={"batch_size": 1, "max_cache_len": ROOM},
    )
    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(convert_and_export_with_cache(model), folder / "model.pt2")
    (folder / "tokens.json").write_text(json.dumps(tokens[0].tolist()))


def main(folder: Path) -> None:
    import pellucid

    if not (folder / "tokens.json").exists():
        export(folder)
    eager = json.loads((folder / "tokens.json").read_text())
    decoder = pellucid.InferenceSession(folder / "model.pt2").decoder()
    log, said = logging.getLogger("pellucid.debug"), BufferingHandler(sys.maxsize)
    log.addHandler(said)
    log.setLevel(logging.DEBUG)
    tokens = eager[:-TOKENS]
    for position in range(len(eager) - 1):
        feed = {"input_ids": [[tokens[position]]], "cache_position": [position]}
        (logits,) = decoder.step(feed).values()
        if position + 1 == len(tokens):
            tokens.append(int(logits[0, -1].argmax()))
    if tokens != eager:
        sys.exit(f"expected the tokens {eager}, found {tokens}")
    # A cache that is updated in place moves once, out of the model. A copied one is never logged.
    moves = sum("cache of input" in record.getMessage() for record in said.buffer)
    caches = sum(ROOM in tensor.shape for tensor in decoder.state().values())
    if not 0 < moves == caches:
        sys.exit(f"expected each of {caches} caches to move once, found {moves} moves")
    print(f"the {TOKENS} tokens are eager PyTorch's, and {caches} caches were updated in place")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
