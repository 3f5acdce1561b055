import pytest
import torch
from torch.nn.functional import cross_entropy

from diagnose.rehearsal.standins import lean_loss


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(lean_loss, "_LARGE", 0)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_the_value_and_gradient_are_torchs(reduction):
    logits = torch.randn(40, 7, generator=torch.Generator().manual_seed(0), requires_grad=True)
    target = torch.tensor([-100 if n % 5 == 0 else n % 7 for n in range(40)])

    lean, usual = (
        lean_loss.cross_entropy(None, logits, target, reduction=reduction),
        cross_entropy(logits, target, reduction=reduction),
    )

    torch.testing.assert_close(lean, usual)
    torch.testing.assert_close(torch.autograd.grad(3 * lean, logits), torch.autograd.grad(3 * usual, logits))


def test_a_target_out_of_range_raises_torchs_own_error():
    with pytest.raises(IndexError, match="Target 7 is out of bounds"):
        lean_loss.cross_entropy(cross_entropy, torch.zeros(1, 7, requires_grad=True), torch.tensor([7]))
