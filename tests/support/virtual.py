"""A GPU made of arithmetic, so that timing logic is tested exactly and with no waiting."""

import json
from collections import deque
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

import timing
from timing.clocks.protocol import Call, Lane

MS = 1_000_000


class VirtualClock:
    shallowest_queue = 32
    LAUNCH = 5_000
    MARK = 1_000
    PATIENCE = 250 * MS

    def __init__(self, depth=100, can_hold=True):
        self.time = 10**12
        self.depth = depth
        self.can_hold = can_hold
        self.capturing = False
        self.lanes = {}
        self.holds = 0
        self.drains = 0
        self._held_since = None
        self._expired = False

    def _lane(self, name):
        return self.lanes.setdefault(name, Lane(name, SimpleNamespace(free=0, queue=deque(), held=[])))

    # What a program does.

    def sleep(self, ms):
        self.time += round(ms * MS)

    def launch(self, ms, stream="main"):
        lane = self._lane(stream)
        self.listener.before_call(Call.LAUNCH, lane)
        start = self.time
        self._queue(lane, round(ms * MS), self.LAUNCH)
        self.listener.after_call(Call.LAUNCH, start, self.time)

    def synchronize(self):
        self.listener.before_call(Call.SYNC, None)
        start = self.time
        self._finish()
        self.listener.after_call(Call.SYNC, start, self.time)

    def foreign_synchronize(self):
        """As another library would, unseen by the recorder."""
        self._finish()

    def compile(self, ms):
        self.listener.before_call(Call.COMPILE, None)
        start = self.time
        self.sleep(ms)
        self.listener.after_call(Call.COMPILE, start, self.time)

    # The device.

    def _schedule(self, state, item, earliest):
        item.end = state.free = max(state.free, earliest) + item.length

    def _open_gate(self, at):
        self._held_since = None
        for lane in self.lanes.values():
            for item in lane.handle.held:
                self._schedule(lane.handle, item, at)
            lane.handle.held.clear()

    def _expire(self, force=False):
        if self._held_since is not None and (force or self.time > self._held_since + self.PATIENCE):
            self._expired = True
            self._open_gate(self._held_since + self.PATIENCE)

    def _queue(self, lane, length, cost):
        state = lane.handle
        self._expire(force=len(state.held) >= self.depth)
        while state.queue and state.queue[0].end is not None:
            if state.queue[0].end > self.time and len(state.queue) < self.depth:
                break
            self.time = max(self.time, state.queue.popleft().end)
        self.time += cost
        item = SimpleNamespace(length=length, end=None)
        state.queue.append(item)
        if self._held_since is None:
            self._schedule(state, item, self.time)
        else:
            state.held.append(item)
        return item

    def _finish(self):
        self._expire(force=True)
        self.time = max([self.time, *(lane.handle.free for lane in self.lanes.values())])

    # The clock protocol.

    def describe(self):
        return {"device": "virtual", "device_name": "Virtual GPU", "queued": True, "emulated": False}

    def open(self, listener):
        self.listener = listener

    def close(self):
        self.listener = None

    def now(self):
        return self.time

    def lane(self, device, stream):
        if self.capturing:
            raise timing.CaptureError
        return self._lane(stream or "main")

    def mark(self, lane):
        return self._queue(lane, 0, self.MARK)

    def read(self, start, end):
        return None if end.end is None or end.end > self.time else (start.end, end.end - start.end)

    def wait(self, mark):
        assert self._held_since is None, "waiting behind a closed gate"
        self.time = max(self.time, mark.end)

    def drain(self, array=None):
        assert self._held_since is None, "draining behind a closed gate"
        self.drains += 1
        self._finish()

    def hold(self, lane):
        if self.can_hold:
            self.holds += 1
            self._held_since = self._held_since or self.time
        return self.can_hold

    def release(self):
        self._expire()
        held, self._expired = not self._expired, False
        self._open_gate(self.time)
        return held

    def copy(self, array, reuse):
        """At 10 GB/s."""
        nbytes = array.nbytes
        return SimpleNamespace(nbytes=nbytes, run=lambda: self.sleep(nbytes / 1e7), result=lambda: np.array(array))

    def peak_memory(self):
        return 1000


def records(path, kind="frame"):
    return [record for line in path.read_text().splitlines() if (record := json.loads(line))["type"] == kind]


@contextmanager
def recording(path, clock=None, **options):
    clock = clock or VirtualClock()
    with timing.Recorder(path, **{"output": "none", "warmup": 0, "clock": clock, **options}) as recorder:
        yield recorder, clock


def record(path, frames, body, clock=None, **options):
    """Run `body(recorder, clock, frame)` in each frame, and return the frame records."""
    with recording(path, clock, **options) as (recorder, clock):
        for frame in range(frames):
            with recorder.frame():
                body(recorder, clock, frame)
    return records(path)


def steady(ms):
    def body(recorder, clock, frame):
        with recorder.submit():
            clock.launch(ms)

    return body
