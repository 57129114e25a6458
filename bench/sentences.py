"""Public text by topic, and its sentence embeddings. They need `transformers` and a download.

The docstrings are those of the installed packages and of Python. The licenses are Debian's
`base-files`. The definitions are from Princeton University's WordNet 3.0, which Debian packages as
`wordnet-base`; WNSEARCHDIR names its directory.
"""

import ast
import importlib.util
import itertools
import os
import re
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
lazy import torch
lazy from transformers import AutoModel, AutoTokenizer

MODEL_NAME = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZE = 100
SENTENCE_PATTERN = re.compile(r"[A-Za-z][\w,;'()-]*( [\w,;'()-]+){5,23}\.?")


def compute_embeddings(sentences: Sequence[str], max_token_count: int) -> np.ndarray:
    """Returns one unit vector per sentence."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL_NAME)
    model, embeddings = AutoModel.from_pretrained(MODEL_NAME).eval(), []
    for batch in itertools.batched(sentences, BATCH_SIZE, strict=False):
        tokens = tokenizer(
            [*batch], padding=True, truncation=True, max_length=max_token_count, return_tensors="pt"
        )
        with torch.no_grad():
            states = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
        embeddings.append(torch.nn.functional.normalize(states.sum(dim=1)).numpy())
    return np.concatenate(embeddings)


def select_sentences(documents: Iterable[str], count: int) -> tuple[list[str], list[int]]:
    """Returns `count` distinct sentences in order, and the index of each one's document."""
    document_indices: dict[str, int] = {}
    for index, document in enumerate(documents):
        for paragraph in re.split(r"\n\s*\n", document):
            for sentence in re.split(r"(?<=\.) ", " ".join(paragraph.split())):
                if SENTENCE_PATTERN.fullmatch(sentence):
                    document_indices.setdefault(sentence, index)
                if len(document_indices) == count:
                    return [*document_indices], [*document_indices.values()]
    raise ValueError(f"the documents have {len(document_indices)} sentences, fewer than {count}")


def read_package_docstrings(*packages: str) -> Iterator[str]:
    directories = [Path(importlib.util.find_spec(name).origin).parent for name in packages]
    paths = [path for directory in directories for path in sorted(directory.rglob("*.py"))]
    return _read_docstrings([path for path in paths if "tests" not in path.parts], None)


def read_standard_library_docstrings() -> Iterator[str]:
    """Only three per module, so that they have many subjects."""
    return _read_docstrings(sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")), 3)


def _read_docstrings(paths: list[Path], max_count_per_file: int | None) -> Iterator[str]:
    """Yields the docstrings of functions and classes, with the files in random order."""
    for path in np.random.default_rng(0).permutation(paths):
        nodes = ast.walk(ast.parse(path.read_bytes()))
        definitions = (node for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef))
        docstrings = filter(None, map(ast.get_docstring, definitions))
        yield from itertools.islice(docstrings, max_count_per_file)


def read_licenses() -> list[str]:
    paths = sorted(Path("/usr/share/common-licenses").iterdir())
    return [path.read_text(encoding="utf-8") for path in paths]


def read_definitions() -> list[str]:
    """Returns the definitions of nouns, in random order."""
    path = Path(os.environ.get("WNSEARCHDIR", "/usr/share/wordnet"), "data.noun")
    definitions = re.findall(r"\| ([^;\n]+)", path.read_text(encoding="utf-8"))
    return [definitions[index] for index in np.random.default_rng(0).permutation(len(definitions))]
