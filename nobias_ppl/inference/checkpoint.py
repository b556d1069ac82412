"""A run in progress, stored as arrays and JSON in one ``.npz`` file, without pickles."""

import json
import os
import zipfile
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nobias_ppl.errors import InputError
from nobias_ppl.inference.segment import Chain, Draws


@dataclass
class Run:
    """The chains, their draws since warm-up, and the draw count of the next convergence check."""

    seed: int
    chains: list[Chain]
    goal: int
    draws: Draws = field(default_factory=dict)
    sweeps: int = 0
    seconds: float = 0.0


def save(path: Path, run: Run, identity: dict[str, Any]) -> None:
    """Replace the checkpoint atomically. ``identity`` names the input and the settings."""
    arrays: dict[str, Any] = {}
    record = json.dumps({"identity": identity, "run": _flatten(run, arrays)})
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            np.savez(file, record=np.frombuffer(record.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(path: Path, fresh: Run, identity: dict[str, Any]) -> Run:
    """Read a checkpoint. ``fresh`` is a run just started, which supplies the classes."""
    mend = "Start afresh with --overwrite, or use another folder."
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
        record = json.loads(arrays["record"].tobytes())
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: the checkpoint is damaged. {mend}") from error
    wanted = json.loads(json.dumps(identity))
    if changed := [key for key, value in wanted.items() if record["identity"].get(key) != value]:
        raise InputError(
            f"{path}: the checkpoint is from other input or settings "
            f"({', '.join(changed)} changed). Repeat the original command. Or: {mend}"
        )
    return _rebuild(record["run"], fresh, arrays)


def _flatten(value: Any, arrays: dict[str, Any]) -> Any:
    if is_dataclass(value):
        names = [item.name for item in fields(value) if not item.metadata.get("frozen")]
        return {"fields": {name: _flatten(getattr(value, name), arrays) for name in names}}
    if isinstance(value, dict):
        return {"dict": [[key, _flatten(item, arrays)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return {kind: [_flatten(item, arrays) for item in value]}
    if isinstance(value, np.ndarray | np.generic):
        key = f"a{len(arrays)}"
        arrays[key] = value
        return {"array" if isinstance(value, np.ndarray) else "scalar": key}
    return value


def _rebuild(record: Any, fresh: Any, arrays: dict[str, np.ndarray]) -> Any:
    if not isinstance(record, dict):
        return record
    [(kind, content)] = record.items()
    if kind == "fields":
        values = {k: _rebuild(v, getattr(fresh, k), arrays) for k, v in content.items()}
        return replace(fresh, **values)
    if kind == "dict":
        return {key: _rebuild(item, None, arrays) for key, item in content}
    if kind in ("list", "tuple"):
        models = fresh if fresh and len(fresh) == len(content) else [None] * len(content)
        items = [_rebuild(item, model, arrays) for item, model in zip(content, models, strict=True)]
        # A generator's state is a named tuple.
        return items if kind == "list" else getattr(fresh, "_make", tuple)(items)
    return arrays[content] if kind == "array" else arrays[content][()]
