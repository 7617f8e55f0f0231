import pytest
import torch
from torch.nn import functional

from nlitune.models import products


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")
@pytest.mark.parametrize(("inputs", "outputs"), [(5, 12), (12, 5)])
def test_onednn_gives_torchs_outputs_and_gradients_on_any_processor(monkeypatch, inputs, outputs):
    monkeypatch.setattr(products, "USE_ONEDNN", True)
    generator = torch.Generator().manual_seed(0)
    *given, gradient = (
        torch.randn(shape, generator=generator, requires_grad=True)
        for shape in ((7, inputs), (outputs, inputs), (outputs,), (7, outputs))
    )
    ours, theirs = (
        (result := linear(*given), *torch.autograd.grad(result, given, gradient))
        for linear in (products.linear, functional.linear)
    )
    torch.testing.assert_close(ours, theirs)
