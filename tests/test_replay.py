from itertools import islice

import pytest
import torch

from ch05.book_dropout import keep_masks, use_book_dropout
from ch05.corpus import Corpus
from ch05.evaluation import mean_loss
from ch05.gpt import GPT
from ch05.report import Report, as_number, same_text
from ch05.schedule import Schedule
from ch05.settings import Settings
from ch05.training import make_optimizer, train_step

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@pytest.mark.parametrize("device", DEVICES)
def test_philox_vector(device):
    first, second = keep_masks([128, 128], 0, 0.1, 123, torch.device(device))
    assert (~first).nonzero().flatten().tolist() == [4, 41, 58, 68, 71, 76, 98, 102, 109, 116]
    dropped = [0, 14, 50, 51, 52, 55, 67, 89, 97, 101, 102, 109, 116]
    assert (~second).nonzero().flatten().tolist() == dropped
    assert torch.equal(keep_masks([127], 128, 0.1, 123, torch.device(device))[0], second[:127])


def test_batch_order():
    numbered = Corpus("as long as the novel", torch.arange(45_259))
    steps = list(Schedule(numbered, Settings()).steps())
    firsts = {n: (steps[n].batch[0][:4, 0] // 128).tolist() for n in (1, 2, 20)}
    assert firsts == {1: [84, 240, 258, 125], 2: [239, 80, 268, 291], 20: [125, 158, 19, 251]}
    assert [len(step.measure_on[0]) for step in steps if step.measure_on] == [318] + [304] * 57
    assert [steps[n].epoch for n in (0, 19, 20, 250, 570)] == [0, 1, 2, 14, 30]


def test_a_longer_text_is_not_measured_more_for_each_step():
    def windows_per_step(tokens):
        schedule = Schedule(Corpus("", torch.arange(tokens)), Settings())
        measured = next(step.measure_on for step in schedule.steps(after=0) if step.measure_on)
        return (len(measured[0]) + len(schedule.val_windows[0])) / schedule.interval

    assert max(map(windows_per_step, (90_000, 452_590, 9_000_000))) <= windows_per_step(45_259)


@pytest.mark.parametrize("device", DEVICES)
def test_first_waypoints(novel, device):
    settings, schedule = Settings(), Schedule(novel, Settings())
    torch.manual_seed(settings.seed)
    model = GPT(settings.model_config()).to(device)
    assert mean_loss(model, *schedule.val_windows) == pytest.approx(10.8746, abs=1e-4)
    use_book_dropout(model, settings.batch_size, settings.seed)
    optimizer = make_optimizer(model, settings.lr, settings.weight_decay)
    losses = [train_step(model, optimizer, *s.batch) for s in islice(schedule.steps(after=0), 2)]
    assert losses == pytest.approx([10.8668, 10.4881], abs=1e-4)


def report_of_the_books_values():
    report = Report()
    report.begin("", compare=True)
    for group, printed in report.printed.items():
        for name, value in printed.values.items():
            if group == "text":
                report.text(name, value)
            else:
                report.number(group, name, as_number(value), len(value.partition(".")[2]))
    return report


def test_the_bar_on_losses():
    report = report_of_the_books_values()
    assert report.number("loss", "validation 250", 5.704, 3) == "5.704 ~ 5.700"
    assert report.scorecard()
    assert report.number("loss", "validation 250", 5.706, 3) == "5.706 != 5.700"
    assert not report.scorecard()


def test_the_bar_allows_two_of_17_texts_to_differ():
    report = report_of_the_books_values()
    assert len(report.printed["text"].values) == 17
    verdicts = []
    for name in ("greedy", "step 50", "step 570"):
        report.text(name, "The Time Traveller")
        verdicts.append(report.scorecard())
    assert verdicts == [True, True, False]


def test_a_value_that_was_never_computed_misses_the_bar():
    report = report_of_the_books_values()
    del report.marks["data", "Tokens"]
    assert not report.scorecard()


def test_texts_are_compared_word_for_word():
    assert same_text("a\n\nb", "a\nb")
    assert not same_text("a b c", "a b")
