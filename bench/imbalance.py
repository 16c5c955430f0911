"""Held-out scores of the log, focal and Dice losses on mammography, where 2.3% are positive."""

import jaxbasics as jb
from bench import workloads

METRICS = ["precision", "recall", "f1", "average_precision", "log_loss"]
RUNS = {
    "log": ({}, None),
    "log, balanced weights": ({}, "balanced"),
    "focal, gamma 2": ({"loss": "focal", "gamma": 2}, None),
    "focal, gamma 5": ({"loss": "focal", "gamma": 5}, None),
    "dice": ({"loss": "dice"}, None),
}

if __name__ == "__main__":
    x, y = workloads.mammography()
    print("| loss |", " | ".join(METRICS), "|\n|" + "---|" * (len(METRICS) + 1))
    for name, (settings, class_weight) in RUNS.items():
        model = jb.Pipeline(jb.StandardScaler(), jb.LogisticRegression(**settings))
        result = jb.sweep(model, {"l2": [1.0]}, x, y, metric=METRICS, class_weight=class_weight)
        means = (f"{result.all_scores[metric].mean():.3f}" for metric in METRICS)
        print(f"| {name} |", " | ".join(means), "|", flush=True)
