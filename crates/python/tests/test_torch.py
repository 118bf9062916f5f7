import inspect

import pytest
import torch
from torch import nn

import pellucid


class TwoFaced(nn.Module):
    """Computes `eager` in eager mode, and `exported` while it is exported."""

    def __init__(self, eager, exported=torch.sin):
        super().__init__()
        self.eager, self.exported = eager, exported

    def forward(self, x):
        return self.exported(x) if torch.compiler.is_exporting() else self.eager(x)


def network(odd):
    torch.manual_seed(0)
    stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
    block = nn.Sequential(nn.Conv2d(4, 4, 1), odd, nn.ReLU(inplace=True))
    return nn.Sequential(stem, block, nn.Flatten(), nn.Dropout(), nn.Linear(64, 2)).eval()


@pytest.fixture
def image():
    return torch.randn(2, 3, 6, 6, generator=torch.Generator().manual_seed(1))


def test_every_node_of_an_honest_module_is_compared(image):
    module = network(nn.Tanh())
    comparison = pellucid.torch.compare(module, (image,))
    assert comparison.first_divergence is None
    nodes = torch.export.export(module, (image,)).graph.nodes
    names = {node.name for node in nodes if node.op == "call_function"}
    assert names <= {row.value for row in comparison.rows if row.accumulated.snr > 100}


@pytest.mark.parametrize(
    ("eager", "exported"),
    [
        (torch.cos, torch.sin),
        (lambda x: x.sin() * 1.01, torch.sin),
        (lambda x: x * 1, lambda x: x * 2),
        (lambda x: x + 1, lambda x: x),
        (lambda x: x, torch.sin),
        (lambda x: x.add_(1), lambda x: x),
    ],
)
def test_the_submodule_that_differs_in_eager_mode_is_named(image, eager, exported):
    comparison = pellucid.torch.compare(network(TwoFaced(eager, exported)), image)
    row = comparison.first_divergence
    assert (row.module, row.at_fault) == ("1.1", "theirs")
    file, line = row.source.rsplit(":", 1)
    first = inspect.getsourcelines(TwoFaced.forward)[1]
    assert file == __file__ and int(line) in (first, first + 1)
    assert sum(row.diverges for row in comparison.rows) == 1
    assert "1.1" in comparison.verdict and "test_torch.py" in comparison.verdict


def test_a_parent_is_named_for_its_own_code(image):
    class Parent(nn.Module):
        def __init__(self):
            super().__init__()
            self.before, self.after = nn.Tanh(), nn.Sigmoid()

        def forward(self, x):
            x = self.before(x)
            return self.after(x if torch.compiler.is_exporting() else x * 2)

    assert pellucid.torch.compare(network(Parent()), image).first_divergence.module == "1.1"


def test_keywords_dynamic_sizes_blocks_and_branches():
    class Mixed(nn.Module):
        def forward(self, pair, *, scale, shift):
            x = pair["a"] + pair["b"][0]
            with torch.no_grad():
                x = (x + shift).cos()
            x = torch.cond(x.sum() > 0, lambda v: v + 1, lambda v: v + 2, (x,))
            row = x.clone()[0]
            return {"y": x.reshape(x.shape[0] * 3) * scale, "z": row.mul_(2).bfloat16()}

    pair, free = {"a": torch.randn(4, 3), "b": [torch.randn(3)]}, torch.export.Dim.DYNAMIC
    sizes = {"pair": {"a": {0: free}, "b": [None]}, "scale": None, "shift": None}
    keywords = {"shift": torch.ones(3), "scale": 2}
    comparison = pellucid.torch.compare(Mixed(), (pair,), keywords, dynamic_shapes=sizes)
    assert comparison.first_divergence is None
    assert "cos" in {row.value for row in comparison.rows if row.accumulated}


def test_a_view_that_is_written_later_is_no_divergence():
    class Late(nn.Module):
        def forward(self, x):
            y = x * 2
            flat = y.view(-1)
            y += 1
            return flat

    assert pellucid.torch.compare(Late(), torch.ones(2, 2)).first_divergence is None


def test_a_transformer_agrees_although_eager_mode_has_a_fast_path():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    module = nn.TransformerEncoder(layer, 2).eval()
    assert pellucid.torch.compare(module, torch.randn(2, 5, 8)).first_divergence is None


def test_arguments_and_hooks_are_left_as_they_were():
    module, x = nn.Sequential(nn.ReLU(inplace=True)), -torch.ones(3)
    assert pellucid.torch.compare(module, x).first_divergence is None
    assert x.tolist() == [-1] * 3 and not module[0]._forward_hooks


def test_training_mode_is_refused_and_changes_no_buffer(image):
    module = network(nn.Tanh()).train()
    with pytest.raises(pellucid.Unsupported, match=r"eval\(\)"):
        pellucid.torch.compare(module, image)
    assert not module[0][1].running_mean.any()


def test_a_module_that_writes_a_buffer_agrees_and_keeps_it():
    class Sum(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.total = torch.nn.Buffer(torch.ones(3))

        def forward(self, x):
            return self.total.add_(x) * 2

    module = Sum()
    comparison = pellucid.torch.compare(module, torch.arange(3.0))
    assert len(comparison.rows) >= 2 and not comparison.diverges
    assert module.total.tolist() == [1, 1, 1]


def test_tensors_may_be_fed(session, feed):
    found = session.run(None, {"image": torch.from_numpy(feed["image"])})
    assert (found[0] == session.run(None, feed)[0]).all()
