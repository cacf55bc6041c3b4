"""The same results, sooner. Nothing here knows the model: it sees only PyTorch's own calls."""

from ch05.speed.lazy_logits import worked_out
from ch05.speed.mode import faster, faster_generation
