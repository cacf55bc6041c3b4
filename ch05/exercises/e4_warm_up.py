"""Warm-up and cosine decay.

Return the share of the full learning rate to use at `step`, which counts from 0. It climbs in a
straight line from 1 / warm_up to 1 at step warm_up - 1. From step warm_up it follows half a cosine
wave from 1 down to 0 at step `total`, and stays there.

Then, in `training_steps` (03_train.py), add before the loop
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: lr_share(step, 20, 350))
and `scheduler.step()` after `optimizer.step()`, and run python ch05/compare.py
"""

import math

import torch


def lr_share(step: int, warm_up: int, total: int) -> float:
    raise NotImplementedError  # yours to write
