"""How well can one novel be learned in a few minutes? Small networks, mixed with counts.

    python ch05/extras/best_recipe.py
    python ch05/extras/best_recipe.py --text 36

No choice here looks at the validation text. ablation.py shows what each ingredient is worth.
"""

from typing import cast

from ch05.extras.parts.experiment import Experiment, experiment_flags
from ch05.extras.parts.mixing import AsModel, Mixture, Predictor, Repeats, fit_weights, loss_of
from ch05.extras.parts.recipe import BEST, best_for, train
from ch05.extras.parts.wrapping import wrappings
from ch05.gpt import GPT
from ch05.loader import make_windows
from ch05.models.counts import KneserNey
from ch05.sampling import Decoding
from ch05.show import script
from ch05.text import Sampler, evenly_spaced

import torch
from torch import Tensor

NETWORKS = 3
CONTEXT = BEST.settings.context_length


def train_network(experiment: Experiment, ids: Tensor, number: int) -> Predictor:
    seed = (experiment.seeds[0] * NETWORKS + number) % 2**64
    recipe = best_for(ids).scaled(experiment.effort).but(seed=seed)
    experiment.report.say(f"Network {number + 1} of {NETWORKS}, on {len(ids):,} tokens")
    with experiment.report.progress(recipe.steps) as stepped:
        for _, model in train(ids, recipe, experiment.device):  # noqa: B007
            stepped()
    return model


def counting_models(ids: Tensor) -> dict[str, Predictor]:
    copies = wrappings(ids, best_for(ids).wrappings, seed=0)
    return {
        "trigram": KneserNey(ids),
        "trigram of all wrappings": KneserNey(torch.cat(copies)),
        "the window's own tokens": Repeats(),
    }


def main(experiment: Experiment) -> None:
    report, corpus = experiment.report, experiment.corpus

    # The first network is kept from a slice in the middle of the training text, where it tells us
    # how far networks should be trusted against counts.
    start, length = len(corpus.train) // 2, max(len(corpus.train) // 20, CONTEXT + 1)
    before, held_out, after = corpus.train.tensor_split([start, start + length])
    rest, tuning = torch.cat([before, after]), evenly_spaced(make_windows(held_out, CONTEXT))
    first = train_network(experiment, rest, 0)
    weights = fit_weights([first, *counting_models(rest).values()], *tuning)

    # Networks that start from different seeds make different mistakes, so average them.
    others = [train_network(experiment, corpus.train, number) for number in range(1, NETWORKS)]
    network = Mixture([first, *others], torch.full([NETWORKS], 1 / NETWORKS))
    counts = counting_models(corpus.train)
    mixture = Mixture([network, *counts.values()], weights)

    report.heading("A sample of the mixture (T=0.8, top-k=40)")
    model = cast(GPT, AsModel(mixture, BEST.settings.model_config()))
    sampler = Sampler(Decoding(temperature=0.8, top_k=40), experiment.seeds[0])
    report.say(sampler.text(model, corpus.prompt))
    report.heading("Validation loss")
    shares = zip(["network", *counts], weights, strict=True)
    report.say("Shares in the mixture: " + ", ".join(f"{name} {w:.0%}" for name, w in shares))
    models = {
        "trigram": counts["trigram"],
        "one network": others[0],
        "network": network,
        "mixture": mixture,
    }
    for name, predictor in models.items():
        report.say(f"{name}: {loss_of(predictor, *experiment.validation):.3f}")


if __name__ == "__main__":
    with script() as report:
        main(Experiment.from_flags(report, experiment_flags(__doc__).parse_args()))
