#!/usr/bin/env python3
"""Time `smollm2_q4` beside ONNX Runtime and llama.cpp, and print the table of docs/performance.md.

    llama.py PUBLISHED PELLUCID [--threads N ...]

llama.cpp comes from `llama-cpp-python`, which pip compiles for this CPU in about 15 minutes. Its
model has every matrix as Q4_0 and no tokenizer, and is written once, beside the ONNX file. It does
the same work: the logits of 128 positions, or of one more after them with the cache in place.
The engines take turns on the same cores, and each figure is the best time in milliseconds.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import compare

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = 128
# The positions that are cached, and the new ones.
WORKLOADS = {"decode128": (PROMPT, 1), "prefill128": (0, PROMPT)}
CARRY = "present.*=past_key_values.*"


def write_gguf(path: Path) -> None:
    import gguf
    import transformers

    llm = transformers.AutoModelForCausalLM.from_pretrained(NAME).float()
    config = llm.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    kinds = gguf.GGMLQuantizationType
    for name, weight in llm.named_parameters():
        kind = kinds.Q4_0 if weight.ndim == 2 else kinds.F32
        stored = gguf.quants.quantize(weight.detach().numpy(), kind)
        writer.add_tensor(names.get_name(name, (".weight",)), stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp(path: Path, threads: int) -> Callable[[int, int], float]:
    """Loads the model, and gives what times a step of `new` positions after `seen`."""
    import llama_cpp as llama

    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    options = llama.llama_context_default_params()
    options.n_ctx, options.n_threads, options.n_threads_batch = 2 * PROMPT, threads, threads
    context = llama.llama_init_from_model(model, options)
    batch = llama.llama_batch_init(PROMPT, 0, 1)

    def step(seen: int, new: int) -> float:
        llama.llama_memory_seq_rm(llama.llama_get_memory(context), 0, seen, -1)
        batch.n_tokens = new
        for i in range(new):
            batch.token[i], batch.pos[i], batch.logits[i] = 1000 + 37 * i, seen + i, True
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
        start = time.perf_counter()
        if llama.llama_decode(context, batch):
            raise RuntimeError("llama_decode failed")
        llama.llama_synchronize(context)
        return (time.perf_counter() - start) * 1e3

    step(0, PROMPT)
    return step


def row(binary: Path, inputs: Path, gguf: Path, threads: int) -> str:
    model, workload = inputs.with_name("model.onnx"), inputs.name.removesuffix(".in.npz")
    os.sched_setaffinity(0, compare.CORES[:threads])
    (seen, new), step = WORKLOADS[workload], llama_cpp(gguf, threads)

    def pellucid(*carry: str) -> float:
        flags = ["--input", inputs, "--threads", threads, "--seconds", compare.SECONDS, "--json"]
        return float(json.loads(compare.call(binary, "bench", model, *flags, *carry))["min_ms"])

    rounds = [
        (
            pellucid(),
            compare.time_peer(compare.onnx_runtime, model, inputs, threads)["best_ms"],
            pellucid("--carry", CARRY),
            min(step(seen, new) for _ in range(30 if new == 1 else 3)),
        )
        for _ in range(compare.ROUNDS)
    ]
    plain, onnx_runtime, carried, llama = (min(times) for times in zip(*rounds, strict=True))
    cells = [f"{plain:.1f}", f"{onnx_runtime:.1f}", f"{onnx_runtime / plain:.2f}"]
    cells += [f"{carried:.1f}", f"{llama:.1f}", f"{llama / carried:.2f}"]
    return f"| {workload} | {threads} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("published", type=Path)
    parser.add_argument("pellucid", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    folder = args.published / "smollm2_q4"
    gguf = folder / "q4_0.gguf"
    if not gguf.exists():
        write_gguf(gguf)
    rows = [
        row(args.pellucid, folder / f"{workload}.in.npz", gguf, threads)
        for workload in WORKLOADS
        for threads in args.threads
    ]
    headings = ["workload", "threads", "pellucid", "ONNX Runtime", "speed-up"]
    headings += ["cache in place", "llama.cpp", "speed-up"]
    print(f"| {' | '.join(headings)} |", "| --- " * len(headings) + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
