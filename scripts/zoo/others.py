#!/usr/bin/env python3
"""Build full-size models of the zoo's families that are not in the zoo, in the zoo's layout.

    others.py DIR [MODEL ...]

They show whether a gain on the zoo carries over: give DIR to compare.py.
"""

from pathlib import Path

import numpy as np
from export import Builder, Feed, calibrated, decoder, export, image_model, main, normal, tokens

MODELS: dict[str, Builder] = {}


def model(builder: Builder) -> Builder:
    MODELS[builder.__name__] = builder
    return builder


def text_encoder(name: str, path: Path, **options: object) -> dict[str, Feed]:
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.net = transformers.AutoModel.from_pretrained(name)

        def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
            return self.net(input_ids, attention_mask=attention_mask).last_hidden_state

    def feed(batch: int, length: int) -> Feed:
        mask = np.ones((batch, length), np.int64)
        mask[1:, length * 3 // 4 :] = 0
        return {"input_ids": tokens(batch, length), "attention_mask": mask}

    export(Encoder(), feed(2, 8), path, ["hidden"], **options)
    return {"b1s32": feed(1, 32), "b2s128": feed(2, 128)}


def untrained(name: str, path: Path) -> dict[str, Feed]:
    import torch
    import torchvision

    torch.manual_seed(0)
    return image_model(calibrated(torchvision.models.get_model(name)), path)


@model
def distilbert(path: Path) -> dict[str, Feed]:
    free = {0: "batch", 1: "length"}
    return text_encoder("distilbert/distilbert-base-uncased", path, dynamic_shapes=(free, free))


@model
def bert_base(path: Path) -> dict[str, Feed]:
    """Written by the TorchScript exporter, which spells layer norm out before opset 17."""
    axes = dict.fromkeys(["input_ids", "attention_mask"], {0: "batch", 1: "length"})
    name = "google-bert/bert-base-uncased"
    return text_encoder(name, path, dynamo=False, opset_version=14, dynamic_axes=axes)


@model
def resnet34(path: Path) -> dict[str, Feed]:
    return untrained("resnet34", path)


@model
def efficientnet_b0(path: Path) -> dict[str, Feed]:
    return untrained("efficientnet_b0", path)


@model
def squeezenet(path: Path) -> dict[str, Feed]:
    return untrained("squeezenet1_1", path)


@model
def densenet121(path: Path) -> dict[str, Feed]:
    return untrained("densenet121", path)


@model
def convnext_tiny(path: Path) -> dict[str, Feed]:
    return untrained("convnext_tiny", path)


@model
def distilgpt2(path: Path) -> dict[str, Feed]:
    import transformers

    llm = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return decoder(llm, llm.config.n_head, path)


@model
def gru_tagger(path: Path) -> dict[str, Feed]:
    """Untrained: two bidirectional layers over a whole sequence."""
    import torch
    from torch import nn

    class Tagger(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.gru = nn.GRU(128, 256, 2, batch_first=True, bidirectional=True)
            self.head = nn.Linear(512, 32)

        def forward(self, frames: torch.Tensor) -> torch.Tensor:
            return self.head(self.gru(frames)[0]).log_softmax(-1)

    torch.manual_seed(0)
    feed = {"frames": normal(1, 100, 128)}
    axes = {"frames": {0: "batch", 1: "length"}}
    export(Tagger(), feed, path, ["tags"], dynamo=False, dynamic_axes=axes)
    return {"b1": feed, "b8": {"frames": normal(8, 100, 128)}}


@model
def resnet18_qdq(path: Path) -> dict[str, Feed]:
    """Statically quantized to int8, in the quantize-dequantize form."""
    import timm
    from onnxruntime import quantization

    feed = {"image": normal(1, 3, 224, 224)}
    net = timm.create_model("resnet18.a1_in1k", pretrained=True)
    export(net, feed, path, ["logits"], dynamo=False)

    class Samples(quantization.CalibrationDataReader):
        feeds = iter([feed])

        def get_next(self) -> Feed | None:
            return next(self.feeds, None)

    quantization.quantize_static(path, path, Samples(), per_channel=True)
    return {"b1": feed}


if __name__ == "__main__":
    main(MODELS)
