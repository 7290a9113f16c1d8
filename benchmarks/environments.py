"""Creates one virtual environment per peer tool, since their requirements conflict."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT_DIRECTORY = Path(__file__).resolve().parent / "peers"
# Some peers pin libraries that have no build for the Python that faircatch needs.
PEER_PYTHON = os.environ.get("PEER_PYTHON", sys.executable)
PEER_REQUIREMENTS = {
    "recipe": ["pandas", "pyarrow", "scipy", "scikit-learn", "imbalanced-learn", "xgboost", "fairlearn", "shap"],
    "polars": ["polars", "scipy", "xgboost"],
    "aequitas": ["aequitas"],
    "sql": ["pandas", "sqlalchemy", "psycopg[binary]"],
    "oxonfair": ["oxonfair", "pandas", "xgboost"],
    "fairgbm": ["fairgbm", "scikit-learn==1.5.2", "numpy==1.26.*"],
    "nannyml": ["nannyml", "statsmodels"],
    "evidently": ["evidently", "pandas<3", "pyarrow"],
}


def ensure_environment(name, work_directory):
    """Return the interpreter of the environment `name`, which is created below `work_directory` on first use."""
    directory = work_directory.resolve() / "peers" / name
    if not (directory / "installed").exists():
        subprocess.run([PEER_PYTHON, "-m", "venv", directory], check=True)
        subprocess.run(
            [directory / "bin" / "python", "-m", "pip", "install", "--quiet", *PEER_REQUIREMENTS[name]], check=True
        )
        (directory / "installed").touch()
    return directory / "bin" / "python"
