"""The state of a running program that its step marks, regions and exchange points share."""

import collections
from typing import Final, Literal, TypeAlias

from haloperf.recording import annotations, forwarding, gpu, other_ranks, regions
from haloperf.results import run

MOST_BLOCK_MARKS: Final = 1_000_000
RequestedMode: TypeAlias = run.Mode | Literal["all"]


class ProgramState:
    """Holds the current halo mode, the marks of the current block, and the ranks and the GPU that the program uses."""

    def __init__(self, requested_mode: RequestedMode) -> None:
        self.requested_mode = requested_mode
        self.mode: run.Mode = "real" if requested_mode == "all" else requested_mode
        self.in_exchange = False
        self.peers = other_ranks.Peers()
        self.annotator = annotations.Annotator()
        self.gpu: gpu.Gpu | None = None
        # Marks alternate with their values. The limit bounds the memory of a program that marks no steps.
        self.journal: collections.deque[regions.Mark | float] = collections.deque(maxlen=2 * MOST_BLOCK_MARKS)
        self.forwarder = forwarding.connect()
        self.note: regions.Note = self.journal.extend
        if self.forwarder:
            self.note = self.forwarder.also_to(self.note)

    def use_gpu(self) -> gpu.Gpu:
        """Return the program's GPU. From the first call on, exchanges and step marks wait for it."""
        if self.gpu is None:
            self.gpu = gpu.Gpu(self.note)
        return self.gpu
