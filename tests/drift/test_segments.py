"""`DriftResult.rank_segments` names the segment that moved, and not one that is only noisy."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import mmdkit as mk
from mmdkit.exceptions import OptionError

FRACTIONS = {"large": 0.5, "medium": 0.4, "small": 0.02} | {f"tiny{i}": 0.004 for i in range(20)}


def generate_table(row_count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "shop": rng.choice([*FRACTIONS], row_count, p=[*FRACTIONS.values()]),
            "delay": rng.exponential(10, row_count).round(),
            "price": rng.lognormal(3, 1, row_count),
            "plan": rng.choice(["free", "pro", None], row_count),
            "floor": rng.integers(3, size=row_count) * 0.1,
        }
    )


@pytest.fixture(scope="module")
def detector():
    return mk.DriftDetector(generate_table(3000, 0), n_resamples=99, rng=0)


@pytest.mark.parametrize("shop", ["large", "small"])
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_moved_segment_ranks_first(detector, shop, seed):
    batch = generate_table(600, seed)
    batch["delay"] += 40 * (batch.shop == shop)
    ranking = detector.test(batch).rank_segments(by="shop")
    assert (ranking.segments[0], ranking.column[0]) == (shop, "delay")
    assert ranking.score[0] > 0.7 and ranking.score[1] < 0.4
    before, after = (t.delay[t.shop == shop].median() for t in (generate_table(3000, 0), batch))
    assert ranking.change[0] == f"delay: median {before:g} -> {after:g}"


def test_tiny_segments_score_near_zero_without_a_change(detector):
    results = [detector.test(generate_table(600, seed)) for seed in range(1, 13)]
    assert np.median([result.rank_segments(by="shop").score[0] for result in results]) < 0.05


def test_new_vanished_and_grown_segments(detector):
    batch = generate_table(600, 1).replace({"shop": {"small": "other"}})
    batch.loc[:59, "shop"] = "tiny0"
    ranking = detector.test(batch).rank_segments(by="shop")
    frame = ranking.to_frame()
    assert frame.status[:3].to_dict() == {"other": "new", "small": "vanished", "tiny0": "present"}
    assert frame.change["tiny0"].endswith("of the rows") and frame.effect_size[:2].isna().all()
    assert frame.batch_size[frame.batch_size > 0].to_dict() == batch.shop.value_counts().to_dict()
    assert frame.reference_fraction["large"] == (generate_table(3000, 0).shop == "large").mean()
    assert "new: 'other'" in repr(ranking)
    document = json.loads(json.dumps(ranking.to_dict(), allow_nan=False))
    assert document == pickle.loads(pickle.dumps(ranking)).to_dict()
    assert (document["segments"][0], document["effect_size"][0]) == ("other", None)


def test_several_columns_and_missing_values_define_segments(detector):
    batch = generate_table(600, 1)
    batch["delay"] += 40 * (batch.plan.isna() & (batch.floor == 0.1))
    ranking = detector.test(batch).rank_segments(by=["plan", "floor"])
    assert ranking.segments[0] == (None, 0.1) and ranking.status == ("present",) * 9
    assert ranking.to_frame().index.names == ["plan", "floor"]
    assert ranking.to_dict()["segments"][0] == [None, 0.1]


def test_numbers_are_cut_at_the_quintiles_of_the_reference(detector):
    batch, cut = generate_table(600, 1), generate_table(3000, 0).price.quantile(0.8, "lower")
    batch["delay"] += 40 * (batch.price > cut)
    ranking = detector.test(batch).rank_segments(by="price")
    assert ranking.segments[0] == f"> {cut:.6g}" and ranking.reference_size.tolist() == [600] * 5


@pytest.mark.parametrize("by", ["absent", [], None, ["shop", "absent"], [["shop"]], np.arange(3)])
def test_invalid_columns_are_named(detector, by):
    with pytest.raises(OptionError, match="select among 'shop', 'delay'") as caught:
        detector.test(generate_table(50, 1)).rank_segments(by=by)
    assert caught.value.option == "by"


def test_too_many_segments_are_refused(detector):
    batch = generate_table(5001, 1).assign(shop=np.arange(5001).astype(str))
    with pytest.raises(OptionError, match="at most 5,000"):
        detector.test(batch).rank_segments(by="shop")


def test_segment_that_varies_between_periods_does_not_rank_first():
    def generate_period(day, volatile_shift, stable_shift=0):
        rng = np.random.default_rng(day)
        shops = rng.choice(["volatile", "stable", "other"], 450)
        shifts = volatile_shift * (shops == "volatile") + stable_shift * (shops == "stable")
        table = pd.DataFrame({"day": day, "shop": shops, "x": rng.normal(size=450) + shifts})
        return pd.concat([table, table[:60].assign(shop="weekly")]) if day % 7 == 0 else table

    reference = pd.concat(generate_period(day, 4 * np.sin(day)) for day in range(28))
    batch = generate_period(35, 3, stable_shift=1.2)
    options = {"subsample_size": 1000, "rng": 0}
    # "shop" is not compared, and still defines segments.
    detector = mk.DriftDetector(reference, period="day", columns=["x"], **options)
    frame = detector.test(batch).rank_segments(by="shop").to_frame()
    assert frame.index[0] == "stable" and frame.score.iloc[1] < 0.2
    assert frame.baseline_effect_size["stable"] < 0.2
    detector = mk.DriftDetector(reference[["shop", "x"]], block_size=1, **options)
    with pytest.warns(mk.exceptions.AutocorrelationWarning):
        result = detector.test(batch[["shop", "x"]])
    assert result.rank_segments(by="shop").segments[2] == "stable"
