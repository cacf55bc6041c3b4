"""Published rules of thumb for a model of N parameters trained on D tokens."""

# Hoffmann et al. (2022): loss = E + A / N^ALPHA + B / D^BETA
E, A, B, ALPHA, BETA = 1.69, 406.4, 410.7, 0.34, 0.28


def training_flops(parameters: float, tokens: float) -> float:
    """A multiply and an add for each weight and token, and twice that again going backward."""
    return 6 * parameters * tokens


def hoffmann_loss(parameters: float, tokens: float) -> float:
    return E + A / parameters**ALPHA + B / tokens**BETA


def mixed_up_loss(parameters: float, tokens: float) -> float:
    """Hoffmann's exponents with constants from another fit, and no E."""
    return (1e13 / parameters) ** ALPHA + (1e13 / tokens) ** BETA


def compute_optimal(flops: float) -> tuple[float, float]:
    """The N and D with the lowest Hoffmann loss among those that cost this much."""
    product = flops / training_flops(1, 1)
    balance = (ALPHA * A / (BETA * B)) ** (1 / (ALPHA + BETA))
    parameters = balance * product ** (BETA / (ALPHA + BETA))
    return parameters, product / parameters
