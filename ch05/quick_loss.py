"""Speed: the training-loss curve, with the tokens that the text never uses taken as a group.

Most of the head's work goes into tokens that are never the answer and matter only through
softmax's denominator. Their logits are close to a bell curve, so their share of it follows from
their mean and variance. Nothing is trained or chosen by this figure.
"""

import math

import torch
from torch import Tensor

from ch05.evaluation import in_batches, mean_loss
from ch05.gpt import GPT, evaluating
from ch05.head_loss import log_sum_exp, target_logits

CHECKED_WINDOWS = 4
MAX_ERROR = 0.0005


def quick_loss(model: GPT, x: Tensor, y: Tensor, train_ids: Tensor) -> float:
    """`mean_loss` to within 0.001. It is computed exactly if the summary fails its check."""
    used = train_ids.bincount(minlength=model.cfg.vocab_size) > 0
    if model.device.type == "mps" or used.float().mean() > 0.5 or len(x) < 2 * CHECKED_WINDOWS:
        return mean_loss(model, x, y)
    losses, unused_share = summarized_losses(model, x, y, used.to(model.device))
    # An error can only be as large as the unused tokens' share, so look where that is largest.
    check = unused_share.topk(CHECKED_WINDOWS).indices
    error = abs(losses[check].mean().item() - mean_loss(model, x[check], y[check]))
    return losses.mean().item() if error < MAX_ERROR else mean_loss(model, x, y)


def summarized_losses(model: GPT, x: Tensor, y: Tensor, used: Tensor) -> tuple[Tensor, Tensor]:
    """For each window, its loss and the mean probability that it gives the unused tokens."""
    losses, shares = [], []
    with evaluating(model):
        weight = model.head.weight
        used_rows, unused_rows = weight[used], weight[~used]
        mean, covariance = unused_rows.mean(dim=0), unused_rows.T.cov()
        for hidden, targets in in_batches(model, x, y):
            variance = (hidden @ covariance.view(len(mean), -1) * hidden).sum(dim=-1)
            log_unused = math.log(len(unused_rows)) + hidden @ mean + variance / 2
            log_total = torch.logaddexp(log_sum_exp(hidden, used_rows), log_unused)
            losses.append(log_total - target_logits(hidden, weight, targets))
            shares.append((log_unused - log_total).exp())
    return torch.cat(losses).view_as(y).mean(1).cpu(), torch.cat(shares).view_as(y).mean(1).cpu()
