from importlib import import_module
from itertools import islice

from ch05.evaluation import mean_batch_loss
from ch05.loader import make_loader
from ch05.settings import Settings
from ch05.show.report import Report, as_number, same_text
from ch05.storage.run import Run
from ch05.text.corpus import Corpus
from ch05.training import dropout
from ch05.training.dropout import BookDropout
from ch05.training.schedule import Schedule

import pytest
import torch
from torch import nn

chapter = import_module("ch05.03_train")
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
FIRST = [4, 41, 58, 68, 71, 76, 98, 102, 109, 116]
SECOND = [0, 14, 50, 51, 52, 55, 67, 89, 97, 101, 102, 109, 116]


def dropped(layer, size, device="cpu"):
    return (layer(torch.ones(size, device=device)) == 0).nonzero().flatten().tolist()


def book_schedule(corpus):
    return Schedule(Run(None, corpus, Settings()), make_loader(corpus.train, 128, 16, shuffle=True))


@pytest.mark.parametrize("device", DEVICES)
def test_philox_vector(device):
    BookDropout(layer := nn.Dropout(0.1), 123)
    assert [dropped(layer, size, device) for size in (128, 127)] == [FIRST, SECOND]


@pytest.mark.parametrize("device", DEVICES)
def test_the_stream_goes_on_past_32_bits(device):
    """The chapter's run gets there at step 482."""

    def words(size, offset):
        return dropout.random_words([size], offset, 123, torch.device(device))[0].tolist()

    assert words(400, 2**32 - 50)[:20] == words(20, 2**32 - 50)
    assert words(400, 2**32 - 50)[200:] == words(200, 2**32) != words(200, 0)


def test_each_dropout_has_its_own_rate():
    BookDropout(layers := nn.Sequential(nn.Dropout(0.9), nn.Dropout(0.0), nn.Dropout(0.5)), 1)
    shares = [len(dropped(layer, 20_000)) / 20_000 for layer in layers]
    assert shares == pytest.approx([0.9, 0, 0.5], abs=0.01)
    assert layers[2](torch.ones(99)).max() == 2


def test_drawing_a_steps_masks_ahead_as_on_cuda_changes_nothing(monkeypatch):
    def masks():
        BookDropout(layers := nn.Sequential(nn.Dropout(0.3), nn.Dropout(0.6)), 5)
        steps = [(50, 70), (50, 70), (50, 70), (50, 33), (21, 70), (50,), (50, 70)]
        return [dropped(*call) for sizes in steps for call in zip(layers, sizes, strict=False)]

    one_by_one = masks()
    monkeypatch.setattr(dropout, "draws_ahead", lambda device: True)
    assert masks() == one_by_one


def test_a_run_resumed_on_a_mac_goes_on_with_the_stream(monkeypatch):
    monkeypatch.setattr(dropout, "has_the_books_dropout", lambda device: True)
    fresh = BookDropout(layer := nn.Dropout(0.1), 123)
    dropped(layer, 128)  # the device's own dropout, which is counted
    BookDropout(layer := nn.Dropout(0.1), 123).load_state_dict(fresh.state_dict())
    assert dropped(layer, 128) == SECOND


def test_batch_order():
    schedule = book_schedule(Corpus("as long as the novel", torch.arange(45_259)))
    measured, firsts = [len(schedule.windows_to_measure(0)[0])], [None]
    for _ in range(30):
        for x, _ in schedule.batches:
            firsts.append((x[:4, 0] // 128).tolist())
            if schedule.is_due(step := len(firsts) - 1):
                measured.append(len(schedule.windows_to_measure(step)[0]))
    expected = {1: [84, 240, 258, 125], 2: [239, 80, 268, 291], 20: [125, 158, 19, 251]}
    assert {n: firsts[n] for n in expected} == expected
    assert measured == [318] + [304] * 57

    for done in (1, 19, 20, 190, 569):
        resumed = book_schedule(schedule.corpus)
        resumed.skip([1] * done, set(range(0, done + 1, 10)))
        rest = (x for _ in range(resumed.epochs_left) for x, _ in resumed.batches)
        assert (next(rest)[:4, 0] // 128).tolist() == firsts[done + 1]
        assert len(list(rest)) == 569 - done


def test_a_longer_text_is_not_measured_more_for_each_step():
    def windows_per_step(tokens):
        schedule = book_schedule(Corpus("", torch.arange(tokens)))
        measured = schedule.windows_to_measure(schedule.interval)
        return (len(measured[0]) + len(schedule.val_windows[0])) / schedule.interval

    assert max(map(windows_per_step, (90_000, 452_590, 9_000_000))) <= windows_per_step(45_259)


@pytest.mark.parametrize("device", DEVICES)
def test_first_waypoints(novel, device):
    settings, schedule = Settings(), book_schedule(novel)
    model = chapter.new_model(settings).to(device)
    assert mean_batch_loss(model, *schedule.val_windows) == pytest.approx(10.8746, abs=1e-4)
    BookDropout(model, settings.seed)
    optimizer = chapter.make_optimizer(model, settings)
    steps = chapter.training_steps(model, optimizer, schedule.train_loader, 1)
    losses = [loss.item() for loss in islice(steps, 10)]
    assert losses[:2] == pytest.approx([10.8668, 10.4881], abs=1e-4)
    measured = schedule.losses(model, 10)
    assert measured == pytest.approx((9.2228, 9.2523), abs=2e-4)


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
    assert report.number("loss", "validation 250", 5.704, 3) == f"5.704 {report.signs[1]} 5.700"
    assert report.scorecard()
    assert report.number("loss", "validation 250", 5.706, 3) == f"5.706 {report.signs[2]} 5.700"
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
