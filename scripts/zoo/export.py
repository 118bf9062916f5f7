#!/usr/bin/env python3
"""Build the model zoo: real models as ONNX files, with inputs and expected outputs.

    export.py DIR [MODEL ...]

Writes DIR/MODEL/model.onnx and, for each workload, DIR/MODEL/WORKLOAD.in.npz and
WORKLOAD.out.npz. Expected outputs come from ONNX Runtime with its optimizer off.
A model that is already there is skipped. Packages: requirements.txt beside this file.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

import numpy as np
import onnxruntime as ort

# PyTorch is imported where it is used, so that the minilm models need no more than ONNX Runtime.
if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

Feed = dict[str, np.ndarray]
Builder = Callable[[Path], dict[str, Feed]]
MODELS: dict[str, Builder] = {}


def model(builder: Builder) -> Builder:
    MODELS[builder.__name__] = builder
    return builder


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def tokens(batch: int, length: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 20000, (batch, length))


def export(module: Module, feed: Feed, path: Path, outputs: list[str], **options: Any) -> None:
    import torch

    args = tuple(torch.from_numpy(value) for value in feed.values())
    torch.onnx.export(
        module.eval(), args, path, input_names=list(feed), output_names=outputs, **options
    )


def image_model(module: Module, path: Path) -> dict[str, Feed]:
    feed = {"image": normal(1, 3, 224, 224)}
    export(module, feed, path, ["logits"])
    return {"b1": feed}


def calibrated(module: Module) -> Module:
    """Give an untrained network batch-norm statistics, so its activations keep their scale."""
    import torch

    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        module.train()(torch.from_numpy(normal(4, 3, 224, 224)))
    return module


def sentence_encoder(file: str, path: Path) -> dict[str, Feed]:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), path)

    def feed(batch: int, length: int) -> Feed:
        ids = tokens(batch, length)
        mask = np.ones_like(ids)
        mask[1:, length * 3 // 4 :] = 0
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

    return {"b1s16": feed(1, 16), "b1s128": feed(1, 128), "b8s64": feed(8, 64)}


@model
def minilm(path: Path) -> dict[str, Feed]:
    return sentence_encoder("onnx/model.onnx", path)


@model
def minilm_int8(path: Path) -> dict[str, Feed]:
    return sentence_encoder("onnx/model_quantized.onnx", path)


@model
def resnet18(path: Path) -> dict[str, Feed]:
    import timm

    return image_model(timm.create_model("resnet18.a1_in1k", pretrained=True), path)


@model
def resnet50(path: Path) -> dict[str, Feed]:
    import timm

    return image_model(timm.create_model("resnet50.a1_in1k", pretrained=True), path)


@model
def mobilenet_v2(path: Path) -> dict[str, Feed]:
    """Untrained: the real architecture with seeded weights."""
    import torch
    import torchvision

    torch.manual_seed(0)
    return image_model(calibrated(torchvision.models.mobilenet_v2()), path)


@model
def vit_base(path: Path) -> dict[str, Feed]:
    import transformers

    name = "google/vit-base-patch16-224"
    return image_model(transformers.AutoModelForImageClassification.from_pretrained(name), path)


@model
def whisper_encoder(path: Path) -> dict[str, Feed]:
    import transformers

    feed = {"features": normal(1, 80, 3000)}
    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    export(encoder, feed, path, ["hidden"])
    return {"b1": feed}


def decoder(llm: Any, heads: int, path: Path) -> dict[str, Feed]:
    """A language model with a cache of `heads` heads: past.N inputs, present.N outputs."""
    import torch
    import transformers

    config = llm.config
    slots = range(2 * config.num_hidden_layers)

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.llm = llm

        def forward(
            self, input_ids: Tensor, attention_mask: Tensor, *past: Tensor
        ) -> tuple[Tensor, ...]:
            cache = transformers.DynamicCache()
            for layer in range(config.num_hidden_layers):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            out = self.llm(
                input_ids, attention_mask=attention_mask, past_key_values=cache, logits_to_keep=1
            )
            return out.logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))

    def feed(new: int, seen: int) -> Feed:
        shape = (1, heads, seen, config.hidden_size // config.num_attention_heads)
        return {
            "input_ids": tokens(1, new),
            "attention_mask": np.ones((1, seen + new), np.int64),
            **{f"past.{slot}": normal(*shape) for slot in slots},
        }

    free = torch.export.Dim.DYNAMIC
    export(
        Step(),
        feed(3, 5),
        path,
        ["logits", *(f"present.{slot}" for slot in slots)],
        dynamic_shapes=({1: free}, {1: free}, tuple({2: free} for _ in slots)),
    )
    return {"prefill64": feed(64, 0), "decode128": feed(1, 128)}


@model
def smollm2(path: Path) -> dict[str, Feed]:
    """A Llama-style decoder with a key-value cache."""
    import torch
    import transformers

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    llm = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return decoder(llm, llm.config.num_key_value_heads, path)


@model
def policy_mlp(path: Path) -> dict[str, Feed]:
    """Untrained: a control policy, where a call's overhead is most of its time."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 4), nn.Softmax(-1)
    )
    feed = {"state": normal(1, 32)}
    export(net, feed, path, ["action"])
    return {"b1": feed}


@model
def stream_lstm(path: Path) -> dict[str, Feed]:
    """Untrained: one frame of a streaming voice detector, written by the TorchScript exporter."""
    import torch
    from torch import nn

    class Detector(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.front = nn.Sequential(
                nn.Conv1d(40, 64, 3, padding=1), nn.ReLU(), nn.Conv1d(64, 64, 3, 2, 1), nn.ReLU()
            )
            self.lstm = nn.LSTM(64, 64)
            self.head = nn.Linear(64, 1)

        def forward(self, frames: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
            steps, (h, c) = self.lstm(self.front(frames).permute(2, 0, 1), (h, c))
            return self.head(steps[-1]).sigmoid(), h, c

    torch.manual_seed(0)
    feed = {"frames": normal(1, 40, 8), "h": normal(1, 1, 64), "c": normal(1, 1, 64)}
    export(Detector(), feed, path, ["speech", "h_next", "c_next"], dynamo=False)
    return {"b1": feed}


@model
def box_decode(path: Path) -> dict[str, Feed]:
    """A detector's post-processing: no weights, all slicing and elementwise arithmetic."""
    import torch

    class Decode(torch.nn.Module):
        def forward(self, deltas: Tensor, anchors: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
            size = anchors[:, 2:] - anchors[:, :2]
            centre = anchors[:, :2] + 0.5 * size + 0.1 * deltas[:, :2] * size
            half = 0.5 * size * (0.2 * deltas[:, 2:]).clamp(max=4.0).exp()
            boxes = torch.cat([centre - half, centre + half], 1).clamp(0, 640)
            scores = (logits[:, 1:].sigmoid() * logits[:, :1].sigmoid()).sqrt()
            return boxes, scores.amax(1)

    corner = np.abs(normal(25200, 2)) * 200
    feed = {
        "deltas": normal(25200, 4),
        "anchors": np.concatenate([corner, corner + 32], 1),
        "logits": normal(25200, 81),
    }
    export(Decode(), feed, path, ["boxes", "scores"])
    return {"b1": feed}


def build(name: str, builder: Builder, root: Path) -> None:
    folder = root / name
    if (folder / "done").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.onnx"
    workloads = builder(path)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    for workload, feed in workloads.items():
        outputs = dict(zip(names, session.run(None, feed), strict=True))
        np.savez(folder / f"{workload}.in.npz", allow_pickle=False, **feed)
        np.savez(folder / f"{workload}.out.npz", allow_pickle=False, **outputs)
    (folder / "done").touch()
    print(f"built {name}: {', '.join(workloads)}")


def main(models: dict[str, Builder]) -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(models):
        sys.exit(f"{__doc__}\nModels: {' '.join(models)}")
    for name in sys.argv[2:] or models:
        build(name, models[name], Path(sys.argv[1]))


if __name__ == "__main__":
    main(MODELS)
