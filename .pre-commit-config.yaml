# The hooks run the tools of the active environment, so their versions match pyproject.toml.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: unsupported
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: unsupported
        types_or: [python, pyi, markdown]
      - id: clang-format
        name: clang-format
        entry: clang-format -i
        language: unsupported
        types: [c++]
      - id: mypy
        name: mypy
        entry: mypy
        language: unsupported
        files: ^python/
        pass_filenames: false
