"""The accuracy suite's metrics for confidence and boosting, and its settings."""

import argparse
import tomllib
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from bench.accuracy import boosting, settings
from bench.accuracy.confidence import compute_auroc, format_confidence_report, label_errors
from gateway.evaluation import Clip, HypothesisWord, score_clip


def score_words(reference, hypothesis, confidences=None):
    texts = hypothesis.split()
    words = map(HypothesisWord, texts, confidences or [None] * len(texts), strict=True)
    return replace(score_clip(Clip(Path(), reference, "en"), hypothesis), words=tuple(words))


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("the cat sat down", "The hat sat.", {0: False, 1: True, 2: False}),
        ("go home", "Uh, go on home", {1: False, 2: True, 3: False}),
        ("pay 25 now", "pay twenty five now", {0: False, 1: False, 2: False, 3: False}),
        ("pay 25 now", "pay twenty six now", {0: False, 1: True, 2: True, 3: False}),
        ("i am here", "I'll here", {0: True, 1: False}),
        ("", "Thank you.", {0: True, 1: True}),
    ],
)
def test_words_are_labeled_as_the_error_rate_counts_them(reference, hypothesis, expected):
    assert label_errors(score_words(reference, hypothesis)) == expected


def test_auroc_matches_the_comparison_of_all_pairs():
    rng = np.random.default_rng(0)
    confidences, is_error = rng.integers(5, size=40) / 4, rng.random(40) < 0.3
    pairs = product(confidences[is_error], confidences[~is_error])
    expected = np.mean([(error < correct) + (error == correct) / 2 for error, correct in pairs])
    assert compute_auroc(confidences, is_error) == pytest.approx(expected)
    assert compute_auroc(confidences, np.zeros(40, bool)) is None


def test_confidence_report_has_the_error_rate_of_each_band():
    scores = {
        "a": [score_words("the cat sat", "the hat sat", [1.0, 0.2, 0.4])],
        "b": [score_words("hi", "hi")],
    }
    rows = [" ".join(line.split()) for line in format_confidence_report(scores).splitlines()]
    assert rows[-2:] == ["b 0 0 - - - - - -", "all 3 1 1.000 50.0 (2) - - - 0.0 (1)"]


def test_keyword_lists_have_the_spoken_phrases_and_unspoken_distractors():
    clip = boosting.BoostingClip(np.zeros(0), "LIDDY'S TRIP TO CAIRO", ["liddy"])
    distractors = boosting.list_distractors([clip])
    short, long = (boosting.build_keywords(clip, distractors, size) for size in (10, 1000))
    assert (len(set(short)), len(set(long))) == (10, 1000)
    assert {"liddy"} < set(short) < set(long)
    assert "Cairo" in set(distractors) - set(long)
    assert boosting.count_recalled(clip, "Liddy Liddy's trip") == 1
    assert boosting.count_false_insertions(clip, ["liddy", "Tripoli", "Oslo"], "Liddy Liddy's Tripoli") == 2


def test_module_toml_applies_to_the_engine_and_changes_the_report_name():
    modules = tomllib.loads(settings.build_config("parakeet", 'dtype="f32"'))["modules"]
    assert (modules["parakeet"]["dtype"], modules["whisper"].get("dtype")) == ("f32", None)
    options = list(
        product(settings.CONFIGS, ("openai/whisper-base", "openai/whisper-tiny"), ("", "a=1", "a=-1"))
    )
    names = {
        settings.build_settings_name(argparse.Namespace(engine=engine, model=model, module_toml=toml))
        for engine, model, toml in options
    }
    assert len(names) == len(options)
