"""The commands that return a result document. Entries hold names, not objects, so that `--help` imports no pipeline."""

from typing import NamedTuple


class CommandDefinition(NamedTuple):
    """One command's metadata, which the CLI, `load_result` and the reports read.

    Attributes:
        function_name: The function in `api.py`, which supplies the command's options and its help.
        result_class_name: The class in `results.py` that the function returns.
        title: The report's title, in which `{fraud}` stands for the outcome's name.
        main_section: A report section that is collapsed for other commands, and expanded for this one.
        gate_help: The help for `--fail-on`. The result class of a command that has it defines `fails_gate`.
    """

    function_name: str
    result_class_name: str
    title: str
    main_section: str | None = None
    gate_help: str | None = None


COMMANDS = {
    "proxies": CommandDefinition("detect_proxies", "ProxyResult", "{fraud} by group", main_section="proxies"),
    "features": CommandDefinition("audit_features", "FeatureResult", "Feature audit", main_section="reveals"),
    "audit": CommandDefinition(
        "audit",
        "AuditResult",
        "Fairness audit of a {fraud} model",
        gate_help="Exit 1 on a fail, or on anything short of a pass.",
    ),
    "compare": CommandDefinition(
        "compare",
        "ComparisonResult",
        "Two {fraud} models compared",
        gate_help='Exit 1 on "worse" or "trade-off", or on anything short of "fairer".',
    ),
    "monitor": CommandDefinition(
        "monitor",
        "MonitorResult",
        "A live {fraud} model over time",
        gate_help="Exit 1 on an open alarm, or also on too short a reference.",
    ),
}
