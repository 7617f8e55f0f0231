"""Sections 3.2 and 3.3 of the CALYPSO report, word by word, on sentences with no padding."""

import torch


def soft(scores, other):
    return sum(e.exp() * b for e, b in zip(scores, other, strict=True)) / scores.exp().sum()


def l2(scores, other):
    return sum(e * b for e, b in zip(scores, other, strict=True)) / (scores**2).sum().sqrt()


def hard(scores, other):
    return other[max(range(len(other)), key=lambda b: scores[b])]


def attend(context, own, other, weight):
    rows = []
    for p in own:
        c = context(torch.stack([p @ weight @ b for b in other]).double(), other).float()
        rows.append(torch.cat([c, p, c - p, c * p]))
    return torch.stack(rows)


def cosines(a, b, weight):
    return torch.stack([(w * a) @ (w * b) / ((w * a).norm() * (w * b).norm()) for w in weight])


def full(own, other, weight):
    return torch.stack([cosines(a, other[-1], weight) for a in own])


def maxpool(own, other, weight):
    return torch.stack([torch.stack([cosines(a, b, weight) for b in other]).amax(0) for a in own])
