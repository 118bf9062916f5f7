"""Small networks of many families, with random weights and inputs of several sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.nn import functional
from torchvision import models


@dataclass
class Network:
    module: nn.Module
    # The first is the exporter's example. An axis on which they differ is dynamic.
    feeds: list[tuple[Tensor, ...]]
    # For the TorchScript exporter: the newest opset, and then the oldest that it can write.
    opsets: tuple[int, ...] = (17, 11)
    dynamo: bool = True
    # Whether torch.export takes it, in operators that pellucid has.
    pt2: bool = True


NETWORKS: dict[str, Callable[[], Network]] = {}


def network(build: Callable[[], Network]) -> Callable[[], Network]:
    NETWORKS[build.__name__] = build
    return build


class Using(nn.Module):
    """A function of some modules and then the inputs."""

    def __init__(self, function: Callable[..., object], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*self.parts, *inputs)


def noise(*shapes: tuple[int, ...]) -> list[tuple[Tensor, ...]]:
    return [(torch.randn(shape),) for shape in shapes]


def text(batch: int, length: int) -> tuple[Tensor, Tensor]:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length * 3 // 4 + 1 :] = 0
    return torch.randint(5, 90, (batch, length)), mask


def transformer(kind: str, **sizes: object) -> nn.Module:
    config = transformers.AutoConfig.for_model(kind, vocab_size=100, **sizes)
    return transformers.AutoModel.from_config(config)


LAYER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
BERT = {**LAYER, "intermediate_size": 64}
T5 = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}


def encoder(net: nn.Module) -> Network:
    def embed(net: nn.Module, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        hidden = net(ids, attention_mask=mask).last_hidden_state
        mean = (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        return hidden, functional.normalize(mean)

    return Network(Using(embed, net), [text(2, 7), text(1, 1), text(3, 21)], (17, 14))


def like_bert(kind: str) -> Network:
    return encoder(transformer(kind, **BERT))


for kind in ["bert", "roberta", "mpnet", "albert", "deberta-v2"]:
    NETWORKS[kind] = partial(like_bert, kind)
NETWORKS["distilbert"] = lambda: encoder(transformer("distilbert", **LAYER, hidden_dim=64))
NETWORKS["t5_encoder"] = lambda: encoder(transformer("t5", **T5).encoder)


def decoder(net: nn.Module, heads: int) -> Network:
    def step(net: nn.Module, ids: Tensor, mask: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        cache.update(*past, 0)
        hidden = net(ids, attention_mask=mask, past_key_values=cache).last_hidden_state
        return hidden, cache.layers[0].keys, cache.layers[0].values

    def feed(batch: int, new: int, seen: int) -> tuple[Tensor, ...]:
        mask = torch.ones(batch, seen + new, dtype=torch.int64)
        return text(batch, new)[0], mask, *torch.randn(2, batch, heads, seen, 8)

    return Network(Using(step, net), [feed(2, 3, 5), feed(1, 6, 0), feed(1, 1, 9)], (17,))


NETWORKS["gpt2"] = lambda: decoder(transformer("gpt2", **LAYER), 4)
NETWORKS["qwen2"] = lambda: decoder(transformer("qwen2", **BERT, num_key_value_heads=2), 2)
NETWORKS["gpt_neox"] = lambda: decoder(transformer("gpt_neox", **BERT), 4)


def cross_decoder(net: nn.Module) -> Network:
    def decode(net: nn.Module, ids: Tensor, states: Tensor) -> Tensor:
        return net(ids, encoder_hidden_states=states, use_cache=False).last_hidden_state

    sizes = [(2, 3, 5), (1, 1, 12), (3, 9, 4)]
    feeds = [(text(batch, new)[0], torch.randn(batch, heard, 32)) for batch, new, heard in sizes]
    return Network(Using(decode, net), feeds, (17,))


@network
def whisper_decoder() -> Network:
    sizes = {"layers": 1, "attention_heads": 4, "ffn_dim": 64}
    both = {f"{half}_{k}": v for half in ["encoder", "decoder"] for k, v in sizes.items()}
    return cross_decoder(transformer("whisper", d_model=32, pad_token_id=0, **both).decoder)


NETWORKS["t5_decoder"] = lambda: cross_decoder(transformer("t5", **T5).decoder)


@network
def wav2vec2() -> Network:
    front = {"conv_dim": [16] * 3, "conv_stride": [5, 2, 2], "conv_kernel": [10, 3, 2]}
    net = transformer("wav2vec2", **BERT, **front, num_conv_pos_embedding_groups=4)
    module = Using(lambda net, sound: net(sound).last_hidden_state, net)
    return Network(module, noise((2, 800), (1, 1333), (3, 50)), (17, 14))


def recurrent(kind: type[nn.RNNBase], **options: object) -> Network:
    net = kind(12, 20, 2, batch_first=True, **options)
    module = Using(lambda net, frames: net(frames), net)
    return Network(module, noise((2, 5, 12), (1, 1, 12), (3, 17, 12)), (17, 9), pt2=False)


NETWORKS["lstm"] = lambda: recurrent(nn.LSTM, bidirectional=True)
NETWORKS["gru"] = lambda: recurrent(nn.GRU, bidirectional=True)
NETWORKS["rnn"] = lambda: recurrent(nn.RNN, nonlinearity="relu")


@network
def packed_lstm() -> Network:
    def tag(embed: nn.Module, net: nn.Module, ids: Tensor, lengths: Tensor) -> Tensor:
        packed = nn.utils.rnn.pack_padded_sequence(embed(ids), lengths, True, False)
        return nn.utils.rnn.pad_packed_sequence(net(packed)[0], True)[0].log_softmax(-1)

    module = Using(tag, nn.Embedding(100, 8), nn.LSTM(8, 12, bidirectional=True))
    feeds = [(text(len(n), max(n))[0], torch.tensor(n)) for n in [[3, 5], [9, 1, 4]]]
    return Network(module, feeds, (17,), dynamo=False, pt2=False)


@network
def torch_transformer() -> Network:
    layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)
    return Network(layer, noise((2, 5, 32), (1, 1, 32), (3, 11, 32)), ())


def classifier(net: nn.Module, opsets: tuple[int, ...] = (17, 9), side: int = 64) -> Network:
    """Batch norms get statistics, so that the activations keep their scale."""
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        net.train()(torch.randn(4, 3, side, side))
    return Network(net, noise((2, 3, side, side), (1, 3, side + 32, side + 13)), opsets)


def from_timm(kind: str) -> Network:
    return classifier(timm.create_model(f"test_{kind}"))


for kind in ["efficientnet", "resnet", "convnext", "nfnet"]:
    NETWORKS[kind] = partial(from_timm, kind)
NETWORKS["densenet"] = lambda: classifier(models.DenseNet(8, (2, 2), 16), (17, 7))
NETWORKS["squeezenet"] = lambda: classifier(models.squeezenet1_1(num_classes=10))
NETWORKS["shufflenet"] = lambda: classifier(models.ShuffleNetV2([2, 2, 2], [8, 16, 32, 64, 64]))


@network
def mobilenet_same_padding() -> Network:
    net = classifier(timm.create_model("tf_mobilenetv3_small_075", num_classes=10), (17,))
    return Network(net.module, net.feeds, net.opsets, dynamo=False, pt2=False)


@network
def inception() -> Network:
    blocks = models.inception
    stem = [blocks.BasicConv2d(3, 16, kernel_size=3, stride=2), nn.MaxPool2d(3, 2, ceil_mode=True)]
    body = [blocks.InceptionA(16, 32), blocks.InceptionB(256), blocks.InceptionC(736, 16)]
    return classifier(nn.Sequential(*stem, *body, nn.AdaptiveAvgPool2d(1)), (17, 10), side=32)


@network
def swin() -> Network:
    net = models.SwinTransformer([4, 4], 16, [2, 1], [2, 4], [4, 4], num_classes=10)
    return Network(net, noise((2, 3, 40, 40), (1, 3, 40, 40)), (17, 11))


@network
def vit_any_size() -> Network:
    net = transformer("dinov2", **LAYER, image_size=28, patch_size=7)
    module = Using(lambda net, image: net(image).last_hidden_state, net)
    return Network(module, noise((2, 3, 35, 42), (1, 3, 56, 21)), (17,))


@network
def unet() -> Network:
    def block(inputs: int, outputs: int) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect")
        return nn.Sequential(conv, nn.GroupNorm(2, outputs), nn.PReLU(outputs))

    def segment(*parts: nn.Module) -> Tensor:
        first, second, up, last, image = parts
        skip = first(image)
        deep = second(functional.max_pool2d(skip, 2))
        rows, columns = skip.shape[2:]
        wide = functional.interpolate(deep, (rows, columns), mode="bilinear")
        tall = functional.pad(up(deep), (0, columns % 2, 0, rows % 2))
        return functional.interpolate(last(torch.cat([skip, wide, tall], 1)), scale_factor=2)

    parts = [block(3, 8), block(8, 16), nn.ConvTranspose2d(16, 8, 2, 2), block(32, 4)]
    return Network(Using(segment, *parts), noise((2, 3, 16, 20), (1, 3, 23, 9)))


@network
def super_resolution() -> Network:
    layers = [nn.Conv2d(3, 8, 5, padding=2), nn.InstanceNorm2d(8, affine=True), nn.LeakyReLU()]
    layers += [nn.Conv2d(8, 12, 3, padding=2, dilation=2), nn.PixelShuffle(2)]
    layers += [nn.Upsample(scale_factor=1.5, mode="bicubic"), nn.Tanh()]
    return Network(nn.Sequential(*layers), noise((2, 3, 10, 12), (1, 3, 17, 7)))


@network
def video() -> Network:
    layers = [nn.Conv3d(3, 8, 3, (1, 2, 2), 1), nn.BatchNorm3d(8), nn.ReLU(), nn.MaxPool3d(2)]
    layers += [nn.ConvTranspose3d(8, 4, 3, 2), nn.AdaptiveAvgPool3d(1), nn.Flatten()]
    return Network(nn.Sequential(*layers), noise((2, 3, 4, 12, 12), (1, 3, 7, 9, 16)), (17, 9))


@network
def yolo_head() -> Network:
    def detect(conv: nn.Module, image: Tensor) -> tuple[Tensor, ...]:
        raw = conv(image)
        rows, columns = raw.shape[2:]
        ys, xs = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
        centre, size, classes = raw[0].permute(1, 2, 0).sigmoid().split([2, 2, 5], -1)
        centre = (centre * 2 + torch.stack([xs, ys], -1)) * 4
        boxes = torch.cat([centre - size * 9, centre + size * 9], -1).flatten(0, 1)
        scores, labels = classes.flatten(0, 1).max(-1)
        sure = scores > 0.6
        kept = torchvision.ops.nms(boxes[sure], scores[sure], 0.4)
        return boxes[sure][kept], labels[sure][kept], scores.topk(5)[0]

    return Network(Using(detect, nn.Conv2d(3, 9, 4, 4)), noise((1, 3, 32, 40), (1, 3, 52, 24)))


@network
def mask_rcnn() -> Network:
    detection = models.detection
    backbone = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.ReLU())
    backbone.out_channels = 8
    net = detection.MaskRCNN(
        backbone,
        min_size=64,
        max_size=96,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((16, 32),), ((0.5, 1.0),)),
        rpn_post_nms_top_n_test=10,
        box_head=detection.faster_rcnn.TwoMLPHead(8 * 49, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 3),
        mask_head=detection.mask_rcnn.MaskRCNNHeads(8, [8], 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(8, 8, 3),
    )
    module = Using(lambda net, image: tuple(net([image])[0].values()), net)
    return Network(module, noise((3, 60, 70), (3, 80, 50)), (17, 11), dynamo=False, pt2=False)


@network
def scripted_loop() -> Network:
    class Halting(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.cell = nn.Linear(6, 6)

        def forward(self, frames: Tensor) -> Tensor:
            state = torch.zeros_like(frames[0])
            for step in range(frames.size(0)):
                state = self.cell(frames[step] + state)
                state = state.tanh() if bool(state.sum() > 0) else state.relu()
            return state

    module = torch.jit.script(Halting())
    return Network(
        module, noise((4, 2, 6), (1, 1, 6), (9, 3, 6)), (17, 11), dynamo=False, pt2=False
    )


@network
def scripted_list() -> Network:
    class Unrolled(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.cell = nn.Linear(6, 6)

        def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
            state, states, blocks = torch.zeros_like(frames[0]), [], [frames[:1]]
            for frame in frames.unbind(0):
                state = self.cell(frame + state).tanh()
                states.append(state)
            for block in frames.split(3):
                blocks.append(self.cell(block))
            return torch.stack(states), torch.cat(blocks)

    module, feeds = torch.jit.script(Unrolled()), noise((4, 2, 6), (1, 1, 6), (9, 3, 6))
    return Network(module, feeds, (17,), dynamo=False, pt2=False)


@network
def durations() -> Network:
    """As speech synthesis stretches phonemes into frames."""

    def stretch(linear: nn.Module, x: Tensor) -> Tensor:
        frames = linear(x).abs().mul(5).round().long().squeeze(-1)
        return x.repeat_interleave(frames, 0).cumsum(0)

    return Network(Using(stretch, nn.Linear(4, 1)), noise((5, 4), (9, 4)), (17, 13), pt2=False)


@network
def vocoder() -> Network:
    normed = nn.utils.parametrizations.weight_norm
    layers = [nn.ReflectionPad1d(3), normed(nn.Conv1d(8, 16, 7)), nn.LeakyReLU(0.1)]
    layers += [normed(nn.ConvTranspose1d(16, 8, 8, 4, 2)), nn.ELU()]
    layers += [nn.ConvTranspose1d(8, 8, 3, 2, 1, 1, groups=8), nn.Upsample(None, 2, "linear")]
    layers += [nn.AvgPool1d(3, 1, 1), nn.Conv1d(8, 1, 4, padding="same"), nn.Tanh()]
    return Network(nn.Sequential(*layers), noise((2, 8, 10), (1, 8, 33)))


@network
def spectrogram() -> Network:
    def listen(conv: nn.Module, gru: nn.Module, sound: Tensor) -> Tensor:
        spectrum = torch.stft(sound, 64, 16, window=torch.hann_window(64), return_complex=False)
        power = spectrum.pow(2).sum(-1).clamp(min=1e-6).log10()
        return gru(functional.glu(conv(power), 1).transpose(1, 2))[0].log_softmax(-1)

    module = Using(listen, nn.Conv1d(33, 16, 3, 2), nn.GRU(8, 8, batch_first=True))
    return Network(module, noise((2, 400), (1, 777)), (17,), pt2=False)


@network
def embedding_bag() -> Network:
    module = Using(lambda bag, ids, starts: bag(ids, starts), nn.EmbeddingBag(50, 4))
    sizes = [(7, [0, 3]), (12, [0, 2, 9])]
    feeds = [(torch.randint(50, (count,)), torch.tensor(starts)) for count, starts in sizes]
    return Network(module, feeds, pt2=False)


@network
def detr() -> Network:
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"layers": 1, "ffn_dim": 32}
    both = {f"{half}_{k}": v for half in ["encoder", "decoder"] for k, v in sizes.items()}
    net = transformer("detr", backbone_config=backbone, d_model=32, num_queries=5, **both)
    module = Using(lambda net, image: net(image).last_hidden_state, net)
    return Network(module, noise((2, 3, 64, 64), (1, 3, 96, 70)), (17,))


@network
def chunks() -> Network:
    """Where exporters like to use sequences."""

    def mix(linear: nn.Module, x: Tensor) -> Tensor:
        a, b, c = linear(x).chunk(3, -1)
        first, second = torch.stack([a * b, c]).unbind(0)
        return torch.einsum("bij,bkj->bik", first.roll(1, 1), second.flip(1)).tril().cumsum(-1)

    return Network(Using(mix, nn.Linear(6, 12)), noise((2, 5, 6), (1, 1, 6), (3, 8, 6)), (17, 14))
