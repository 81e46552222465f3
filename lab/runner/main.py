# SPDX-License-Identifier: MIT
"""lab/run: build, boot, judge."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Sequence

from . import accel, build, options, verdict
from .host import LabError, UsageError, say
from .session import Ending, Outcome, Session

EXIT_USAGE = 2
EXIT_FAULT = 123
EXIT_TIMEOUT = 124
EXIT_LAB_FAILED = 125
EXIT_INTERRUPTED = 130

_LOG_TAIL_LINES = 100
_REFUSED_ARGUMENT = re.compile(r"qemu-system-\w+: -")


def _show(lines: Iterable[str]) -> None:
    sys.stderr.writelines(f"  {line}\n" for line in lines)


def _show_tail(log: list[str]) -> None:
    if log:
        say("the guest's console log ends with:")
        _show(log[-_LOG_TAIL_LINES:])


def _report(outcome: Outcome) -> int:
    log = verdict.merge(outcome.kernel_log, outcome.console)
    findings = verdict.judge(log, outcome.qemu_log)
    if findings:
        _show(line for finding in findings for line in finding.lines)
        say("FAILED: " + "; ".join(dict.fromkeys(finding.cause for finding in findings)))
    if outcome.ending == Ending.TIMEOUT:
        _show_tail(log)
        say(f"FAILED: timed out after {outcome.timeout:g} s; --timeout changes the limit")
        return EXIT_TIMEOUT
    if findings:
        return EXIT_FAULT
    if outcome.ending == Ending.INTERRUPTED:
        say("interrupted")
        return EXIT_INTERRUPTED
    if outcome.status is None or outcome.qemu_status:
        _show_tail(log)
        if not log and any(_REFUSED_ARGUMENT.match(line) for line in outcome.qemu_log):
            raise UsageError("QEMU refused that argument; check --card, --gpu, --device and --qemu")
        if outcome.qemu_status:
            raise LabError(f"QEMU failed with status {outcome.qemu_status}")
        raise LabError("the guest stopped before COMMAND had ended")
    return outcome.status


def _run(argv: Sequence[str]) -> int:
    chosen = options.parse(argv)
    parts = build.everything(chosen)
    kvm = accel.use_kvm(chosen, parts)
    if chosen.coverage:
        (chosen.coverage / "passed").unlink(missing_ok=True)
    outcome = Session(chosen, parts, kvm).run()
    # lab/qemu/tcg-race.c narrows this race of the emulator's, but cannot close it.
    if not outcome.started and any("int3: " in line for line in outcome.console):
        say("the emulator ran stale code while Linux was patching itself; booting again")
        outcome = Session(chosen, parts, kvm).run()
    status = _report(outcome)
    if chosen.coverage and not status:
        (chosen.coverage / "passed").touch()
    return status


def guarded(command: Callable[[Sequence[str]], int]) -> int:
    """Run a command on our arguments, and turn its failures into a message and an exit status."""
    try:
        return command(sys.argv[1:])
    except UsageError as error:
        say(str(error))
        return EXIT_USAGE
    except (LabError, OSError) as error:
        say(str(error))
        return EXIT_LAB_FAILED
    except KeyboardInterrupt:
        say("interrupted")
        return EXIT_INTERRUPTED


def main() -> int:
    return guarded(_run)
