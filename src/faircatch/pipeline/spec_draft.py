"""The pipeline of the `init` command, which drafts a commented spec that is valid without edits."""

from collections.abc import Iterator
from dataclasses import replace

from faircatch.analyses.features import analyse_features
from faircatch.data.dataset.plan import LoadPlan, Purpose
from faircatch.data.features.config import FeatureConfig
from faircatch.data.queries.folds import assign_folds
from faircatch.errors import DataError, SpecError
from faircatch.pipeline.features import FEATURE_ANALYSIS_PLAN, exclude_sensitive_features
from faircatch.pipeline.job import Job
from faircatch.spec.binding import bind_groups
from faircatch.spec.loading import PRESETS
from faircatch.spec.model import Grouping, Limits, Spec
from faircatch.spec.name_heuristics import PROTECTED_TRAITS, split_name
from faircatch.spec.writing import format_toml_key, format_toml_lines, format_toml_value
from faircatch.utils.formatting import format_list

_LABEL_WORDS = ("fraud", "fraudulent", "label", "target", "class", "y")
_GROUP_WORDS = PROTECTED_TRAITS | {"age", "language", "region", "country", "area", "segment", "tier"}
_MAX_GUESSED_GROUPS = 3
_OPTIONAL_DATA_KEYS = {
    "amount": ("amount", "gives harm in money"),
    "time": ("created_at", 'gives results by period, and allows split = "time"'),
    "entity": ("customer_id", "rows of one entity share a fold and widen the intervals"),
    "score": ("score", "audit your own model's scores, in place of training one"),
    "weight": ("weight", "in a stratified sample, the rows that each one stands for"),
    "legit_weight": (50, "in a down-sampled extract, the {legitimate} rows that each one here stands for"),
}


def draft_spec(job: Job, *, flags_given: bool) -> str:
    """Return a draft spec for `job` as TOML: its preset's file, unless `flags_given` says that options change it."""
    if job.preset and not flags_given:
        return PRESETS[job.preset].read_text(encoding="utf-8")
    guesses = []
    if job.spec.data.label is None:
        label = _guess_label(job.source.names.names)
        job = replace(job, spec=job.spec.copy_with(data=job.spec.data.copy_with(label=label)))
        guesses.append("the label")
    if not job.spec.groups:
        job = replace(job, spec=bind_groups(job.spec, _guess_groups(job), job.source.names))
        guesses.append("the groupings")
    spec = _resolve_features(job)
    warning = f" Check {format_list(guesses)}, which faircatch guessed." if guesses else ""
    header = f"# A draft: read it, edit it, and pass it with --spec.{warning}"
    return "\n".join([header, *_generate_toml_lines(spec)]) + "\n"


def _resolve_features(job: Job) -> Spec:
    """Return the spec of `job` with the features and exclusions that an audit would choose."""
    if job.spec.data.score or job.spec.data.decision:
        return job.load_dataset(LoadPlan(Purpose.EVALUATION, FeatureConfig(describe_only=True))).spec
    dataset = job.load_dataset(FEATURE_ANALYSIS_PLAN)
    if not dataset.chosen_automatically:
        return dataset.spec
    reduced_job = exclude_sensitive_features(
        job, analyse_features(assign_folds(dataset).table, dataset, model_inputs=True)
    )
    return _resolve_features(reduced_job) if reduced_job else dataset.spec


def _guess_label(names: list[str]) -> str:
    """Return the one column of `names` that is named like a label. Raise SpecError if there is no unique match."""
    for word in _LABEL_WORDS:
        matches = [
            name for name in names if word in split_name(name) and not {"flagged", "score"} & set(split_name(name))
        ]
        if len(matches) == 1:
            return matches[0]
    raise SpecError(f"Cannot infer the label column. Name it with --label. The table has: {format_list(names, 40)}.")


def _guess_groups(job: Job) -> list[str]:
    """Return the columns of `job` with a demographic name, or else the one with the fewest categories."""
    demographic_columns = [name for name in job.source.names.names if (split_name(name) or [""])[-1] in _GROUP_WORDS]
    if demographic_columns:
        return sorted(demographic_columns, key=lambda name: len(split_name(name)))[:_MAX_GUESSED_GROUPS]
    try:
        features = job.load_dataset(FEATURE_ANALYSIS_PLAN).spec.features
    except DataError:
        return []
    category_counts = {name: len(feature.categories or ()) for name, feature in features.items()}
    return sorted((name for name in category_counts if category_counts[name] > 1), key=category_counts.__getitem__)[:1]


def _remove_ranks(grouping: Grouping) -> Grouping:
    """Return `grouping` without `ranks`. A draft's edges are fixed, and the user may change their number."""
    members = tuple(member if isinstance(member, str) else _remove_ranks(member) for member in grouping.cross)
    return grouping.copy_with(ranks=(), cross=members)


def _generate_toml_lines(spec: Spec) -> Iterator[str]:
    """Yield the TOML lines of `spec`, with comments that explain each section and the unset optional keys."""
    terms = spec.data.terms
    groups = {name: _remove_ranks(grouping) for name, grouping in spec.groups.items()}
    spec_dict = spec.copy_with(groups=groups).to_dict()
    yield from format_toml_lines({key: spec_dict[key] for key in ("seed", "notes") if key in spec_dict})
    yield from ["", "[data]", *format_toml_lines(spec_dict["data"])]
    yield from (
        f"# {key} = {format_toml_value(value)}  # {terms.format(description)}"
        for key, (value, description) in _OPTIONAL_DATA_KEYS.items()
        if key not in spec_dict["data"]
    )
    yield from [
        "",
        f"# One of threshold, false_alarm_rate and alert_rate. With none, there are as many alerts as {terms.frauds}.",
    ]
    yield from ["[operating_point]", *format_toml_lines(spec_dict["operating_point"])]
    comments = {
        "groups": "Each grouping is a column as it stands, or cut by values, edges or quantiles, or given as sql.",
        "features": "Give each feature its reason. Add sql to build new ones, and risk to put one on watch.",
        "excluded": "No feature may read a leak or an identifier. Add any column that is unknown at decision time.",
    }
    for section, comment in comments.items():
        yield from ["", f"# {comment}"]
        for index, (name, entry) in enumerate(spec_dict.get(section, {}).items()):
            if index:
                yield ""
            yield from [f"[{section}.{format_toml_key(name)}]", *format_toml_lines(entry)]
    yield from ["", "# Conventions, not law: set them to your own policy.", "[limits]"]
    yield from format_toml_lines({key: spec_dict["limits"][key] for key in Limits.model_fields})
