"""How far one engine's results lie from another's."""

import torch

CPU = torch.device("cpu")


def carry_on():
    """A poll that never interrupts."""


def relative_error(found, wanted):
    found, wanted = found.cpu().double(), wanted.cpu().double()
    return ((found - wanted).norm() / wanted.norm()).item()


def update_error(start, found, wanted):
    """The relative error of a trial's change in weights since `start`.

    The lowest learning rates hardly move the loss, so only this shows that they train at all.
    """

    def change(state):
        return torch.cat(
            [(state.weights[name].cpu() - first).flatten() for name, first in start.weights.items()]
        )

    return relative_error(change(found), change(wanted))
