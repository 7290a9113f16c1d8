"""Audit fraud data and fraud models for fairness."""

import importlib
from typing import TYPE_CHECKING, Any

from faircatch.errors import DataError, FaircatchError, ModelError, OutputError, SpecError
from faircatch.version import __version__

if TYPE_CHECKING:
    from faircatch.api import audit, audit_features, compare, detect_proxies, draft_spec, evaluate_fairness, monitor
    from faircatch.pipeline.scoring import FraudModel, load_model
    from faircatch.reporting.results import (
        AuditResult,
        ComparisonResult,
        FeatureResult,
        MonitorResult,
        ProxyResult,
        Result,
        load_result,
        result_schema,
    )
    from faircatch.simulation import simulate
    from faircatch.transformer import FeatureTransformer as FeatureTransformer

# Names are imported on first use, so that `--help` and small jobs do not wait for XGBoost or SciPy.
# Any public name that is not listed here is in `api` or `reporting.results`.
_MODULE_BY_NAME = {
    "FraudModel": "pipeline.scoring",
    "load_model": "pipeline.scoring",
    "simulate": "simulation",
    "FeatureTransformer": "transformer",
}
# The transformer is left out of `import *`, since it needs an extra.
__all__ = ["DataError", "FaircatchError", "ModelError", "OutputError", "SpecError", "__version__"]
__all__ += ["audit", "audit_features", "detect_proxies", "draft_spec", "simulate", "FraudModel", "load_model"]
__all__ += ["AuditResult", "FeatureResult", "ProxyResult", "Result", "load_result", "result_schema"]
__all__ += ["compare", "ComparisonResult", "monitor", "MonitorResult", "evaluate_fairness"]


def __getattr__(name: str) -> Any:
    if name not in (*__all__, *_MODULE_BY_NAME):
        raise AttributeError(f"module 'faircatch' has no attribute {name!r}")
    module = importlib.import_module(f"faircatch.{_MODULE_BY_NAME.get(name, 'api')}")
    if not hasattr(module, name):
        module = importlib.import_module("faircatch.reporting.results")
    return getattr(module, name)


def __dir__() -> list[str]:
    return __all__
