"""Running a program so that its input, output, signals and end are as if it had been started directly."""

import contextlib
import ctypes
import os
import resource
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence

from haloperf.errors import InputError

_PR_SET_PDEATHSIG = 1
_UNCATCHABLE = {signal.SIGKILL, signal.SIGSTOP}
# These stop and continue this process along with the program, as a shell expects.
_JOB_CONTROL = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_CAUGHT = signal.valid_signals() - _UNCATCHABLE - _JOB_CONTROL
_DELIVERY_S = 0.02  # Slurm signals the processes of a task one after the other.


def run(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run a program to its end. Return its exit code, or minus the signal that ended it.

    Signals stay blocked afterwards, so that a launcher's SIGTERM does not cut short what the caller still has to store.
    """
    programs_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _CAUGHT)
    programs_child_action = signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def prepare_program() -> None:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGCHLD, programs_child_action)
        signal.pthread_sigmask(signal.SIG_SETMASK, programs_mask)

    witness = _Witness()
    try:
        try:
            # A launcher talks to MPI through descriptors that the program must inherit.
            program = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare_program)
        except OSError as error:
            signal.pthread_sigmask(signal.SIG_SETMASK, programs_mask)
            raise InputError(f"{command[0]} cannot be started: {error.strerror}.") from error
        while program.poll() is None:
            number = signal.sigwait(_CAUGHT)
            if number != signal.SIGCHLD and not witness.also_got(number):
                program.send_signal(number)
        return program.returncode
    finally:
        witness.end()


def end_as(exit_code: int) -> int:
    """Die of the signal that ended the program, since launchers tell that from an exit. Otherwise return its code."""
    if exit_code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # This process's core would replace the program's.
        with contextlib.suppress(OSError):
            signal.signal(-exit_code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-exit_code])
        os.kill(os.getpid(), -exit_code)
    return exit_code


class _Witness:
    """An idle process beside the program, which only collects the signals that it gets.

    Terminals and launchers signal a whole group. If the witness got a signal, then so did the program, which must not
    get it twice.
    """

    def __init__(self) -> None:
        self._line, witness_line = socket.socketpair()
        self._pid = os.fork()
        if self._pid == 0:
            self._line.close()
            try:
                while question := witness_line.recv(1):
                    witness_line.send(b"y" if signal.sigtimedwait([question[0]], _DELIVERY_S) else b"n")
            finally:
                os._exit(0)
        witness_line.close()

    def also_got(self, number: int) -> bool:
        with contextlib.suppress(OSError):
            self._line.send(bytes([number]))
            return self._line.recv(1) == b"y"
        return False

    def end(self) -> None:
        self._line.close()
        os.waitpid(self._pid, 0)
