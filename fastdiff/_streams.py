"""Making sure that a cache built on one CUDA stream is finished before another reads it.

A stream waits only when another has built something since it last looked, and the host never does.
"""

from itertools import count

import torch

_Stream = tuple[int, int]  # the device, and the handle

_serials = count(1)
_builds: dict[_Stream, tuple[int, torch.cuda.Event]] = {}  # the last on each stream
_seen: dict[_Stream, int] = {}  # the last build that each stream has followed
_latest = 0


def current_stream(device: int) -> int:
    """The stream's handle. Whatever is launched on it now runs after every cache built so far."""
    # `torch.cuda.current_stream` says the same, but takes longer than a launch.
    own, latest = (device, torch._C._cuda_getCurrentRawStream(device)), _latest
    if (seen := _seen.get(own, -1)) < latest:
        for other, (serial, event) in list(_builds.items()):
            if other != own and other[0] == device and serial > seen:
                if torch.cuda.is_current_stream_capturing():  # which starts on an idle device
                    return own[1]
                torch.cuda.current_stream(device).wait_event(event)
        _seen[own] = latest
    return own[1]


def follow_builds(device: torch.device) -> None:
    """Call this before torch's own ops read or build a cache on `device`."""
    if device.type == "cuda":
        current_stream(device.index)


def note_build() -> None:
    """Records that a cache was just built. `follow_builds` must have run on this stream."""
    global _latest
    for own in list(_seen):
        is_current = own[1] == torch._C._cuda_getCurrentRawStream(own[0])
        if is_current and not torch.cuda.is_current_stream_capturing():
            event = torch.cuda.current_stream(own[0]).record_event()
            _builds[own] = (serial := next(_serials)), event
            _latest = max(_latest, serial)
