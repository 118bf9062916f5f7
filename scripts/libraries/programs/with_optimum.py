"""Generates with distilgpt2 and with T5's and Whisper's merged decoders, with bindings on and off."""

import sys
import wave
from typing import Any

import numpy as np
import torch
from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForSeq2SeqLM, ORTModelForSpeechSeq2Seq
from transformers import AutoProcessor, AutoTokenizer

results: dict[str, Any] = {}


def generate(name: str, model: Any, tokenizer: Any, inputs: Any, **options: Any) -> None:
    for bound in (False, True):
        model.use_io_binding = bound
        output = model.generate(
            **inputs, max_new_tokens=24, return_dict_in_generate=True, output_logits=True, **options
        )
        label = f"{name}, bindings {'on' if bound else 'off'}"
        results[f"{label}, text"] = tokenizer.batch_decode(output.sequences, True)
        results[f"{label}, logits"] = torch.stack(output.logits).numpy()


tokenizer = AutoTokenizer.from_pretrained(
    "distilgpt2", padding_side="left", pad_token="<|endoftext|>"
)
inputs = tokenizer(["The old lighthouse keeper", "Once"], return_tensors="pt", padding=True)
generate("distilgpt2", ORTModelForCausalLM.from_pretrained("distilgpt2"), tokenizer, inputs)

tokenizer = AutoTokenizer.from_pretrained("t5")
prompts = [
    "translate English to German: The house is small.",
    "translate English to French: Thanks",
]
inputs = tokenizer(prompts, return_tensors="pt", padding=True)
model = ORTModelForSeq2SeqLM.from_pretrained("t5", use_merged=True)
generate("t5", model, tokenizer, inputs)
generate("t5 with beams", model, tokenizer, inputs, num_beams=3)

with wave.open("voice/speech.wav") as speech:
    samples = np.frombuffer(speech.readframes(speech.getnframes()), "<i2") / 32768
processor = AutoProcessor.from_pretrained("whisper")
inputs = processor(samples, sampling_rate=16000, return_tensors="pt")
model = ORTModelForSpeechSeq2Seq.from_pretrained("whisper", use_merged=True)
generate("whisper", model, processor.tokenizer, inputs)

np.savez(sys.argv[1], **results)
