"""Feature fusion attention (FFA): the paper's Equation 1 and Figure 5b.

    ψ  = φ(relu(We·Fe + Wo·Fo + bo)) + bφ
    Wa = sigmoid(ψ)
    Fa = Wa·Fe

Fe is the encoder's deep features, and Fo the shallow features of the original image. We, Wo and φ are 1×1
convolutions: `we`, `wo` (with the bias bo) and `phi` (with the bias bφ).
"""

from torch import Tensor, nn


class FFA(nn.Module):
    """Computes Wa. `RAE` multiplies it by Fe, in one operation with the addition of its shortcut."""

    def __init__(self, deep_channels: int, shallow_channels: int):
        super().__init__()
        self.we = nn.Conv2d(deep_channels, shallow_channels, 1, bias=False)
        self.wo = nn.Conv2d(shallow_channels, shallow_channels, 1)
        self.phi = nn.Conv2d(shallow_channels, 1, 1)

    def forward(self, fe: Tensor, fo: Tensor) -> Tensor:
        """Return the attention weights Wa, (batch, 1, rows, columns), from 0 to 1."""
        psi = self.phi(self.we(fe).add_(self.wo(fo)).relu_())
        return psi.sigmoid()
