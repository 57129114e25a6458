import numpy as np
import pandas as pd

import mmdkit as mk


def generate_frames():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1560, 3)), columns=[*"abc"])
    return frame[:1500], frame[1500:]


def test_subsample_is_saved_and_named_in_a_note(command):
    reference, batch = generate_frames()
    expected = command.get_json(*command.write_pair(reference, batch), "--subsample-size", 1000)
    command.assert_matches_library(expected, reference, batch, subsample_size=1000)
    assert "--subsample-size 1500" in expected["notes"][0]
    command.get_json("fit", "x.csv", "--output", "detector", "--subsample-size", 1000)
    arguments = "test", "detector", "y.csv"
    assert command.get_json(*arguments) == expected
    assert "pass it to mmdkit fit" in command.get_error(*arguments, "--subsample-size", 1200)


def test_refitted_library_detector_keeps_its_subsample_size(command):
    reference, batch = generate_frames()
    command.write_pair(reference, batch)
    mk.DriftDetector(reference, subsample_size=1000).save("detector")
    assert command.get_json("test", "detector", "y.csv", "--ignore", "c")["sizes"] == [1000, 60]
