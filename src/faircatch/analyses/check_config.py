"""Builds the check configuration of each grouping from the spec."""

from collections.abc import Mapping

from faircatch.data.dataset.dataset import Dataset
from faircatch.schema.registry import Metric
from faircatch.stats.checks import CheckConfig
from faircatch.stats.gaps import Replicates

# By grouping, then by error rate.
type TrainingNoise = Mapping[str, Mapping[Metric, Replicates]]


def build_check_configs(
    dataset: Dataset, noise: TrainingNoise | None = None, *, is_equalized: bool = False
) -> dict[str, CheckConfig]:
    """Return the configuration of each grouping of `dataset`. `CheckConfig` describes the other parameters."""
    spec = dataset.spec
    grouping_count = max(sum(len(grouping.groups.names) > 1 for grouping in dataset.groupings), 1)
    level_count = max(len(spec.data.actions) - 1, 1)
    return {
        grouping.name: CheckConfig(
            limits=spec.limits.model_dump(),
            gates=spec.limits.gates,
            no_fraud_expected=grouping.groups.match_names(spec.groups[grouping.name].no_fraud_expected),
            family_size=grouping_count * level_count,
            replicates=(noise or {}).get(grouping.name, {}),
            is_equalized=is_equalized,
            terms=spec.data.terms,
        )
        for grouping in dataset.groupings
    }
