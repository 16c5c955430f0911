"""How much each row counts: `--weight`, and the `--exposure` that makes its target a rate."""

from collections.abc import Iterable

import numpy as np

from jaxbasics.cli.families import Family
from jaxbasics.data import tables
from jaxbasics.results.exposure import Values, variance_power


def read_weight(table: tables.Table, name: str | None, missing: Iterable[str]) -> Values:
    if name is None:
        return np.ones(len(table))
    weight = tables.read_amounts(table, name, "weight", missing, zero=True)
    if not weight.any():
        raise ValueError(f"The weights in {name!r} are all zero. Give some rows a weight.")
    return weight


def weight_facts(target: str, weight: str | None, exposure: str | None) -> dict[str, str]:
    facts = {"Weights": f"each row counts {weight} times"} if weight else {}
    if exposure:
        facts["Exposure"] = f"the scores are of the rate, {target} per {exposure}"
    return facts


def check_rate_models(families: list[Family]) -> None:
    for family in families:
        if variance_power(family.model) is None:
            raise ValueError(
                f"--exposure needs a log link, which {family.name} lacks. Choose --model poisson, "
                "gamma or tweedie; or predict a column of rates, with the exposure as --weight."
            )
    powers = {variance_power(family.model) for family in families}
    if len(powers) > 1 or any("power" in family.grid for family in families):
        raise ValueError(
            "Each power weights the exposures differently, so their scores would not compare. "
            "With --exposure, sweep one of poisson, gamma and tweedie at a time, and one power."
        )
