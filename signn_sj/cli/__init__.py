"""The `signn` command."""

import importlib
import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from io import TextIOWrapper

from signn_sj.cli.parser import build_parser, replace_keywords_with_flags
from signn_sj.errors import InputError, translate_system_errors

_DISTRIBUTED_COMMANDS = (
    "train",
    "eval",
    "predict",
    "embed",
)  # They run on all of torchrun's ranks.
_EXIT_SIGPIPE = 141  # 128 plus the signal number, as in a shell.
_EXIT_SIGINT = 130


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        with translate_system_errors():
            return _run_command(args)
    except InputError as error:
        status = 2
        message = replace_keywords_with_flags(str(error))
    except KeyboardInterrupt:
        hint = " Repeat the command with --resume to continue." if args.command == "train" else ""
        status = _EXIT_SIGINT
        message = f"interrupted.{hint}"
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        status = _EXIT_SIGPIPE
        message = ""
    with suppress(OSError):
        if message:
            print(f"signn {args.command}: {message}", file=sys.stderr)
    _drop_unwritable_output()
    return status


def _run_command(args: Namespace) -> int:
    # Imported late to keep `--help` fast.
    from signn_sj.utils.dependencies import require_spikingjelly
    from signn_sj.utils.memory import get_address_space_limit

    require_spikingjelly()

    if (
        get_address_space_limit()
    ):  # Otherwise Arrow's allocator reserves gigabytes of address space.
        os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "0")
    is_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    is_rank_zero = not is_torchrun or os.environ["RANK"] == "0"
    if not is_rank_zero and args.command not in _DISTRIBUTED_COMMANDS:
        return 0
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Keeps library output out of stdout.
        if is_torchrun and args.command in _DISTRIBUTED_COMMANDS:
            from signn_sj.utils.distributed import distributed

            args.device = stack.enter_context(distributed(args.device))
        module = importlib.import_module(f"signn_sj.cli.{args.module}")
        result, text = getattr(module, f"run_{args.command}")(args)
    if isinstance(sys.stdout, TextIOWrapper):  # Its encoding may lack a character of an id.
        sys.stdout.reconfigure(errors="backslashreplace")
    if is_rank_zero:
        print(json.dumps(result) if args.json else text, flush=True)
    return 0 if result.get("ok", True) else 1


def _drop_unwritable_output() -> None:
    """Prevent Python from retrying a failed flush at exit, which would print a traceback."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
