"""The text of a chat's turns, and of a side that several columns make up."""

from __future__ import annotations

import ast
import json
from typing import Any

from oomkit.datasets.errors import shown
from oomkit.datasets.values import key_of, tidy

_SAID = ("reasoning_content", "content", "value", "text", "parts", "tool_calls", "function_call")
_ANSWERERS = ("assistant", "gpt", "chatgpt", "model", "bot", "ai", "functioncall")


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_role, value))


def split_at_last_answer(turns: Any) -> tuple[list[Any], list[Any]]:
    if isinstance(turns, str) and turns.startswith("[{"):  # A table holds JSON, or pandas' repr.
        turns = ast.literal_eval(turns) if turns.startswith("[{'") else json.loads(turns)
    if turns and not is_conversation(turns):
        raise ValueError(f"{shown(turns)} is no list of turns, each with a role and a content")
    answers = [number for number, turn in enumerate(turns or ()) if _role(turn) in _ANSWERERS]
    return (turns[: answers[-1]], turns[answers[-1] :]) if answers else (turns, [])


def text_of(value: Any) -> str:
    """The texts in `value`, a line each. A tool and its calls count as their JSON."""
    if isinstance(value, list):
        return "\n".join(filter(None, map(text_of, value)))
    if not isinstance(value, dict):
        return "" if value in (None, "[]") or value != value else tidy(str(value))
    if any(medium in str(value.get("type")) for medium in ("image", "audio", "video", "file")):
        raise ValueError(f"it holds a part of type {shown(value['type'])}, which is no text")
    if _role(value) or "text" in value:
        return text_of([value.get(key) for key in _SAID])
    return json.dumps(value, ensure_ascii=False)


def _role(turn: Any) -> str:
    return key_of(str(turn.get("role") or turn.get("from") or "")) if isinstance(turn, dict) else ""
