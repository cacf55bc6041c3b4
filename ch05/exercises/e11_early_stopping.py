"""Early stopping.

Given the validation losses so far, say whether to stop: the last `patience` of them have all failed
to go below the lowest one before them.

Then, in `train` (03_train.py), make the last `if` read
`if should_stop([row.val_loss for row in run.history], 3):` and run python ch05/03_train.py --quick
"""


def should_stop(val_losses: list[float], patience: int) -> bool:
    raise NotImplementedError  # yours to write
