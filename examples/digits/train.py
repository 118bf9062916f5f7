"""Trains a small convolutional network on scikit-learn's 8x8 handwritten digits.

Writes model.onnx, and input.npy with ten images that training did not see: the digits 0 to 9, in
order. Needs torch, onnx and scikit-learn.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent
HELD_OUT = 360
EPOCHS = 12


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.max_pool2d(self.norm(self.conv(x)).relu(), 2)


class Digits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.block1 = Block(1, 16)
        self.block2 = Block(16, 32)
        self.head = nn.Linear(32 * 2 * 2, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.block2(self.block1(x)).flatten(1))
        return logits


def train(images: torch.Tensor, labels: torch.Tensor) -> Digits:
    model = Digits()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    return model.eval()


def to_onnx(model: Digits) -> onnx.ModelProto:
    """Spells the network out by hand, since PyTorch's exporter folds the normalizations away."""
    nodes: list[onnx.NodeProto] = []

    def add(
        op: str, module: str, output: str, *weights: str, **attributes: list[int] | int
    ) -> None:
        inputs = [nodes[-1].output[0] if nodes else "image", *(f"{module}.{w}" for w in weights)]
        node = helper.make_node(op, inputs, [output], f"/{module.replace('.', '/')}/{op}")
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        nodes.append(node)

    for n in (1, 2):
        block, statistics = f"block{n}", ("running_mean", "running_var")
        add("Conv", f"{block}.conv", f"conv{n}", "weight", kernel_shape=[3, 3], pads=[1] * 4)
        add("BatchNormalization", f"{block}.norm", f"norm{n}", "weight", "bias", *statistics)
        add("Relu", block, f"relu{n}")
        add("MaxPool", block, f"pool{n}", kernel_shape=[2, 2], strides=[2, 2])
    add("Flatten", "head", "features")
    add("Gemm", "head", "logits", "weight", "bias", transB=1)
    add("Softmax", "head", "probabilities", axis=1)

    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])],
        [
            numpy_helper.from_array(weight.numpy(), name)
            for name, weight in model.state_dict().items()
            if weight.is_floating_point()
        ],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[order, None]
    labels = torch.tensor(digits.target)[order]

    model = train(images[HELD_OUT:], labels[HELD_OUT:])
    right = model(images[:HELD_OUT]).argmax(1) == labels[:HELD_OUT]
    print(f"{right.sum()} of {HELD_OUT} held-out images are classified correctly")

    exported = to_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    onnx.save(exported, FOLDER / "model.onnx")
    first_of_each = [labels[:HELD_OUT].tolist().index(digit) for digit in range(10)]
    np.save(FOLDER / "input.npy", images[first_of_each].numpy())


if __name__ == "__main__":
    main()
