"""How well can one novel be learned in three minutes? Small networks, mixed with counts.

    python ch05/extras/best_recipe.py
    python ch05/extras/best_recipe.py --text 36

No choice here looks at the validation text. ablation.py shows what each ingredient is worth.
"""

import torch
from torch import Tensor

from ch05.cli import script
from ch05.corpus import split
from ch05.extras.counts import KneserNey, repeats
from ch05.extras.experiment import Experiment, experiment_flags
from ch05.extras.mixing import Predictor, fit_weights, loss_of, mix
from ch05.extras.recipe import BEST, train
from ch05.loader import make_windows
from ch05.samples import NEW_TOKENS
from ch05.sampling import Decoding
from ch05.schedule import spread
from ch05.tokenizer import decode, encode

NETWORKS = 3
CONTEXT = BEST.settings.context_length


def train_network(experiment: Experiment, ids: Tensor, number: int) -> Predictor:
    seed = (experiment.seeds[0] * NETWORKS + number) % 2**64
    recipe = BEST.scaled(experiment.effort).but(seed=seed)
    experiment.report.say(f"Network {number + 1} of {NETWORKS}, on {len(ids):,} tokens")
    with experiment.report.progress(recipe.steps) as show_progress:
        for step, model in train(ids, recipe, experiment.device):  # noqa: B007
            show_progress(step)
    return model.predict


def sample(predict: Predictor, prompt: str, seed: int) -> str:
    ids, generator = encode(prompt), torch.Generator().manual_seed(seed)
    for _ in range(NEW_TOKENS):
        logits = predict(ids[-CONTEXT:])[-1].log()
        ids = torch.cat([ids, Decoding(temperature=0.8, top_k=40).choose(logits, generator)])
    return decode(ids)


def main(experiment: Experiment) -> None:
    report, corpus = experiment.report, experiment.corpus

    # The first network is kept from a slice of the training text, where it tells us how far
    # networks should be trusted against counts.
    rest, held_out = split(corpus.train)
    tuning = spread(make_windows(held_out, CONTEXT))
    first = train_network(experiment, rest, 0)
    weights = fit_weights([first, KneserNey(rest).predict, repeats], *tuning)

    # Networks that start from different seeds make different mistakes, so average them.
    others = [train_network(experiment, corpus.train, number) for number in range(1, NETWORKS)]
    network = mix([first, *others], [1 / NETWORKS] * NETWORKS)
    trigram = KneserNey(corpus.train).predict
    mixture = mix([network, trigram, repeats], weights)

    report.heading("A sample of the mixture (T=0.8, top-k=40)")
    report.say(sample(mixture, corpus.prompt, experiment.seeds[0]))
    report.heading("Validation loss")
    report.say("weights: network {:.2f}, trigram {:.2f}, repeats {:.2f}".format(*weights))
    models = {"trigram": trigram, "one network": others[0], "network": network, "mixture": mixture}
    for name, predict in models.items():
        report.say(f"{name}: {loss_of(predict, *experiment.validation):.3f}")


if __name__ == "__main__":
    with script() as report:
        main(Experiment.from_flags(report, experiment_flags(__doc__).parse_args()))
