"""The models whose reports are tested."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Network:
    """Makes nodes with the names that PyTorch's exporter gives."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def weight(self, values: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def random(self, *shape: int) -> str:
        values = np.random.default_rng(len(self.weights)).normal(0, 0.1, shape)
        return self.weight(values.astype(np.float32))

    def op(self, name: str, *inputs: str, **attributes: object) -> str:
        """The name ends in the operator."""
        node = helper.make_node(name.rsplit("/")[-1], inputs, [f"{name}_output_0"], name)
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self.nodes.append(node)
        return node.output[0]

    def model(self, shape: list[int], output: str) -> onnx.ModelProto:
        x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n in ("x", output))
        graph = helper.make_graph(self.nodes, "network", [x], [y], self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def layers(count: int) -> onnx.ModelProto:
    """Residual layers of three nodes each."""
    net, x = Network(), "x"
    for n in range(count):
        product = net.op(f"/layers.{n}/MatMul", x, net.random(8, 8))
        x = net.op(f"/layers.{n}/Add", x, net.op(f"/layers.{n}/Tanh", product))
        for node in net.nodes[-3:]:
            trace = f'File "net.py", line {n}, in forward\n  x = step(x)'
            node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    return net.model([4, 8], x)


def encoder(last_scale: float = 1) -> onnx.ModelProto:
    """Six layers with MiniLM's names, for where MiniLM has not been exported."""
    net, x = Network(), "x"

    def dense(module: str, x: str, *shape: int) -> str:
        product = net.op(f"{module}/dense/MatMul", x, net.random(*shape))
        return net.op(f"{module}/dense/Add", product, net.random(shape[1]))

    for n in range(6):
        layer = f"/encoder/layer.{n}"
        x = dense(f"{layer}/attention/output", x, 128, 128)
        inner = dense(f"{layer}/intermediate", x, 128, 512)
        inner = net.op(f"{layer}/intermediate/intermediate_act_fn/Gelu", inner)
        x = net.op(f"{layer}/output/Add", x, dense(f"{layer}/output", inner, 512, 128))
        x = net.op(f"{layer}/output/LayerNorm/LayerNormalization", x, net.random(128))
    return net.model([64, 128], net.op("/Mul", x, net.weight(np.array(last_scale, np.float32))))


def oscillator() -> tuple[onnx.ModelProto, np.ndarray, dict[str, np.ndarray]]:
    """Also its input, and its values from an engine whose phase is one unit in the last place off."""
    net, factor = Network(), np.array(1e6, np.float32)
    phase = net.op("/Mul", "x", net.weight(factor))
    wave = net.op("/Sin", phase)
    y, x = net.op("/Neg", wave), np.random.default_rng(0).random((4, 8), np.float32)
    theirs = np.nextafter(x * factor, np.float32(0))
    return net.model([4, 8], y), x, {phase: theirs, wave: np.sin(theirs), y: -np.sin(theirs)}


def spoiled(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """Makes the weights of one node 1% too large."""
    node = next(node for node in model.graph.node if node.name == name)
    weights = next(tensor for tensor in model.graph.initializer if tensor.name == node.input[1])
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * 1.01, weights.name))
    return model


def not_finite() -> onnx.ModelProto:
    """Node 3 makes 32 infinities, and node 4 makes NaN of them. The product is the slowest."""
    net = Network()
    product = net.op("/MatMul", net.op("/Abs", "x"), net.random(8, 8))
    infinite = net.op("/Div", product, net.weight(np.zeros((), np.float32)))
    return net.model([4, 8], net.op("/Tanh", net.op("/Sin", infinite)))


def loop() -> onnx.ModelProto:
    """Twenty trips of a product and a Tanh."""
    body, net = Network(), Network()
    last = body.op("/cell/Tanh", body.op("/cell/MatMul", "state", net.random(64, 64)))
    port = helper.make_tensor_value_info
    more, state = port("more", TensorProto.BOOL, []), port("state", TensorProto.FLOAT, [64, 64])
    inputs = [port("trip", TensorProto.INT64, []), more, state]
    graph = helper.make_graph(body.nodes, "body", inputs, [more, port(last, 1, [64, 64])])
    trips = net.weight(np.array(20))
    return net.model(
        [64, 64], net.op("/Neg", net.op("/Loop", trips, "", net.op("/Exp", "x"), body=graph))
    )
