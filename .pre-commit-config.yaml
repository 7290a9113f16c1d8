# The hooks use the pinned tools that `make lint` installs. Enable them with: .venv/bin/pre-commit install
exclude: ^tests/fixtures/
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: unsupported
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: unsupported
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: unsupported
        files: ^src/.*\.py$
        pass_filenames: false
      - id: import-linter
        name: import layers
        entry: .venv/bin/lint-imports --no-cache
        language: unsupported
        files: ^src/.*\.py$
        pass_filenames: false
