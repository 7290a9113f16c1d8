"""The action that removes each obstacle to a verdict, as a template for `OutcomeTerms.format`."""

from faircatch.reporting.findings.timing import RUN_MONITOR_ACTION, SET_MATURITY_ACTION
from faircatch.schema.fairness import Obstacle

OBSTACLE_ACTIONS: dict[Obstacle, str] = {
    "no-cases": "Add cases from every group, or list a group that can have no {fraud} under no_fraud_expected.",
    "unlabelled": (
        "Label a random sample of the rows with no label. Give --unlabelled random if the labelled rows are such a "
        "sample, or --unlabelled legitimate if every {fraud} is reported."
    ),
    "censored": (
        "Verify the labels of a random sample of the declined rows, and remove the other declined rows. Then give "
        "--verified-labels, and --weight with 1 / the sampling rate for that sample and 1 for all other rows, times "
        "any present weight. If every declined row already has a verified label, give --verified-labels alone."
    ),
    "mostly-alerts": (
        "Give the number of cases that each row stands for with --weight. "
        "The rows that were not alerted must be a random sample."
    ),
    "missing-output": "Fill in the missing scores or decisions with what the system did with those rows.",
    "missing-weight": "Give every row its sampling weight.",
    "missing-time": "Give every row its time.",
    "missing-group": "Record the group of those rows. Give --missing-group random only if it is missing at random.",
    "immature-labels": "Audit again when the labels of that group are final.",
    "threshold": "Give the threshold that is in use with --threshold, or sample more {legitimate} rows.",
    "nearby-fail": "Give the operating point that is in use, with --threshold, --alert-rate or --false-alarm-rate.",
    "late-labels": SET_MATURITY_ACTION,
    "latest-period": RUN_MONITOR_ACTION,
    "training": "Audit the model that you will ship, with --model or --score, or train on more rows.",
    "forward-split": "Audit with --time and --split time, which test the model on rows later than its training rows.",
    "strata": "Audit each stratum of --within by itself, with --where, and add cases to those that have few.",
}
