"""A two-sample test and an independence test on scikit-learn's 8×8 images of digits."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import mmdkit as mk

images, labels = load_digits(return_X_y=True)
splits = [train_test_split(images, test_size=0.5, random_state=seed) for seed in range(100)]

false_alarms = sum(mk.mmd_test(x, y, rng=seed).reject for seed, (x, y) in enumerate(splits))
print(f"Of 100 splits into random halves, {false_alarms} are flagged; alpha = 0.05 allows about 5.")

x, y = splits[0]
print("\nOne half with 5% less ink:", mk.mmd_test(x, 0.95 * y, rng=0), sep="\n")
print("\nPixels and labels:", mk.hsic_test(images, labels, kernel_y="delta", rng=0), sep="\n")
