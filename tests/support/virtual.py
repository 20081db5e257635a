"""A GPU made of arithmetic, so that timing logic is tested exactly and with no waiting."""

import json
import pickle
from collections import deque
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

import timing
from timing.clocks.protocol import Lane
from timing.graphs.cpu_stamps import CpuStamps
from timing.sources.protocol import Call, Launch, Visibility
from timing.sources.ticker import TICK_NS

MS = 1_000_000
WARP_ONLY = Visibility("Warp's calls", unseen="the launches and waits of libraries other than Warp (a test)")


class VirtualClock:
    """It is its own source too. `visibility` says how much of the program it admits to seeing."""

    shallowest_queue = 32
    counts_idle_time = True
    LAUNCH = 5_000
    MARK = 1_000
    HOLD = 0
    PATIENCE = 250 * MS

    def __init__(self, depth=1022, visibility=None):
        self.time = 10**12
        self.depth = depth
        self.visibility = visibility or Visibility("everything")
        self.capturing = False
        self.graph = None
        """While one is captured: its kernels' lengths [ms] as floats, and its stamps' numbers as ints."""
        self.stamps = None
        self._unwritten = []
        self.lanes = {}
        self.holds = 0
        self.drains = 0
        self._held_since = None
        self._expired = False

    def _lane(self, name):
        return self.lanes.setdefault(name, Lane(name, SimpleNamespace(free=0, queue=deque(), held=[])))

    # What a program does.

    def sleep(self, ms):
        end = self.time + round(ms * MS)
        while self.time // TICK_NS < end // TICK_NS:
            self._tick()
        self.time = max(self.time, end)

    def _tick(self):
        self.time += TICK_NS - self.time % TICK_NS
        if self.listener:
            self.listener.tick()

    def launch(self, ms, stream="main", copied=0, kind=Launch.WORK):
        lane, entered = self._lane(stream), self.time
        span = self.listener.before_launch(lane, kind, copied)
        start = self.time
        item = self._queue(lane, round(ms * MS), self.LAUNCH)
        if span is not None and kind is Launch.EVENT:
            self.listener.after_event(span, entered, True)
        elif span is not None:
            self.listener.after_launch(span, entered, start, self.time, 5_000)
        return item

    @contextmanager
    def capture(self):
        self.stamps = self.stamps or CpuStamps()
        self.capturing, self.graph = True, []
        try:
            yield self.graph
        finally:
            self.capturing, self.graph = False, None

    def replay(self, graph, stream="main"):
        lane, entered = self._lane(stream), self.time
        span = self.listener.before_launch(lane, Launch.GRAPH)
        for node in graph:
            if isinstance(node, int):
                self.stamp(lane, node)
            else:
                self._queue(lane, round(node * MS), 0)
        if span is not None:
            self.listener.after_launch(span, entered, entered, self.time, 5_000)

    def record_event(self):
        return self.launch(0, kind=Launch.EVENT)

    def foreign_launch(self, ms, stream="main"):
        """Unseen by the recorder."""
        self._queue(self._lane(stream), round(ms * MS), self.LAUNCH)

    def call(self, kind, action, nbytes=0):
        entered = self.time
        self.listener.before_call(kind)
        start = self.time
        action()
        self.listener.after_call(kind, entered, start, self.time, nbytes)

    def synchronize(self):
        self.call(Call.SYNC, self._finish)

    def foreign_synchronize(self):
        """Unseen by the recorder."""
        while self._held_since is not None and self.time < self._held_since + self.PATIENCE:
            self._tick()
        self._expire(force=True)
        while (left := max(lane.handle.free for lane in self.lanes.values()) - self.time) > 0:
            self.sleep(left / MS)

    def compile(self, ms):
        self.call(Call.COMPILE, lambda: self.sleep(ms))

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

    def attach(self, listener):
        self.listener = listener
        listener.set_visibility(self.visibility)

    def detach(self, listener):
        self.listener = None

    def close(self):
        pass

    def is_capturing(self, lane):
        return self.capturing

    def now(self):
        return self.time

    def lane(self, device, stream):
        if self.capturing:
            raise timing.CaptureError
        return self._lane(stream or "main")

    def mark(self, lane):
        return self._queue(lane, 0, self.MARK)

    def find_capture(self):
        if self.graph is not None:
            return SimpleNamespace(obstacle=None, is_going=lambda: self.capturing, stamp=self.graph.append)

    def stamp_ring(self, lane):
        return self.stamps and self.stamps.ring

    def stamp(self, lane, number):
        self._unwritten.append((self._queue(lane, 0, 0), number))

    def _write_stamps(self):
        """The device's clock has an origin of its own."""
        passed = [(item, number) for item, number in self._unwritten if item.end is not None and item.end <= self.time]
        self._unwritten = [
            (item, number) for item, number in self._unwritten if item.end is None or item.end > self.time
        ]
        for item, number in sorted(passed, key=lambda stamp: stamp[0].end):
            self.stamps.write(number, item.end + 777 * MS)

    def read(self, start, end):
        self._write_stamps()
        return None if end.end is None or end.end > self.time else (start.end, end.end - start.end)

    def wait(self, mark):
        assert mark.end is not None, "waiting behind a closed gate"
        self.time = max(self.time, mark.end)

    def drain(self, array=None):
        assert self._held_since is None, "draining behind a closed gate"
        self.drains += 1
        self._finish()

    def hold(self, lane):
        self.holds += 1
        self.time += self.HOLD
        self._held_since = self._held_since or self.time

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


def submitting(work):
    def body(recorder, clock, frame):
        with recorder.submit():
            work(clock, frame)

    return body


def steady(ms):
    return submitting(lambda clock, _: clock.launch(ms))


class VirtualRank:
    """A communicator for ranks that run one after another, rank 0 last. They share the dict `gathered`."""

    def __init__(self, rank, size, gathered, job):
        self.rank, self.size, self.gathered, self.job = rank, size, gathered, job

    def bcast(self, obj, root=0):
        return self.job

    def gather(self, obj, root=0):
        self.gathered[self.rank] = pickle.loads(pickle.dumps(obj))
        return [self.gathered[rank] for rank in range(self.size)] if self.rank == root else None


def record_job(path, size, execute, render=None, moving=0.1, frames=10, job="a job", **options):
    """Ranks that keep step. `execute` and `render` give the ms of a rank in a frame."""
    render = render or (lambda rank, frame: 0)
    gathered = {}

    def body(rank, recorder, clock, frame):
        own = [execute(other, frame) + render(other, frame) for other in range(size)]
        with recorder.render():
            clock.sleep(render(rank, frame))
        with recorder.submit("step"):
            clock.launch(execute(rank, frame))
            with recorder.communicate("step", waiting=True):
                clock.sleep(max(own) - own[rank])
            with recorder.communicate("ghosts", nbytes=1000):
                clock.sleep(moving)
        recorder.note(rank_particles=100 * execute(rank, 0))

    for rank in reversed(range(size)):
        with recording(path, comm=VirtualRank(rank, size, gathered, job), **options) as (recorder, clock):
            for frame in range(frames):
                with recorder.frame():
                    body(rank, recorder, clock, frame)
