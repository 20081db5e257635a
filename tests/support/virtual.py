"""A GPU made of arithmetic, so that timing logic is tested exactly and with no waiting."""

import json
import pickle
import threading
from collections import deque
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

import timing
from timing.clocks.stamps import ring
from timing.log.reader import read_log
from timing.recording.devices.protocol import Device
from timing.report.sections import describe
from timing.report.terminal import as_text
from timing.sources import sites
from timing.sources.calls import Call, Kind
from timing.sources.protocol import Source

MS = 1_000_000
WARP_ONLY = "the launches and waits of libraries other than Warp (a test)"
STREAMS = {"main": 7, "side": 13, "long": 14, "short": 15, "launch": 16}


class VirtualStamps:
    """The device's clock has an origin of its own, which `error` [ms] keeps the timer from knowing exactly."""

    card, ORIGIN = 0, 777 * MS

    def __init__(self, error=0.0):
        self.ring, self._written, self._error = ring.Ring(), 0, round(error * MS)

    def write(self, number, time):
        laps_done, slot = divmod(self._written, ring.SLOTS)
        self._written += 1
        self.ring.slots[slot] = (laps_done + 1) << ring.NUMBER_BITS | number, time + self.ORIGIN

    def clock_offset(self):
        return self._error - self.ORIGIN


class VirtualGpu(Device, Source):
    """It is its own source too. With `unseen` it admits to missing that, and brackets each submit scope's stream."""

    LAUNCH = 5_000
    SCOPE = 0
    """What opening a submit scope costs the timer."""
    runs_in_real_time = False
    replay_kinds = (Kind.GRAPH,)

    def __init__(self, depth=1022, unseen=None):
        Source.__init__(self)
        self.sources = (self,)
        self.time, self.depth, self.unseen = 10**12, depth, unseen
        self.must_bracket = bool(unseen)
        self.capturing, self.drains = False, 0
        self.graph = None
        """While one is captured: its kernels' lengths [ms] as floats, and its stamps' numbers as ints."""
        self.ring_of_stamps = None
        self._unwritten, self._unreported, self._launched, self._bracket = [], deque(), [], None
        self._free, self._queues = {}, {}

    # What a program does.

    def sleep(self, ms):
        self.time += round(ms * MS)

    def _queue(self, stream, length):
        """Returns when the work starts and ends, and how long the launch stood at a full queue."""
        queue, start = self._queues.setdefault(stream, deque()), self.time
        while queue and (queue[0] <= self.time or len(queue) >= self.depth):
            self.time = max(self.time, queue.popleft())
        blocked = self.time - start
        self.time += self.LAUNCH
        begins = max(self.time, self._free.get(stream, 0))
        self._free[stream] = begins + length
        queue.append(begins + length)
        return begins, begins + length, blocked

    def _report(self, kind, start, nbytes=0, stream="main", work=(0, 0, 0), site=None, **more):
        if self.sinks:
            site = sites.here() if site is None else site
            call = Call(kind, threading.get_ident(), start, self.time, site, nbytes, STREAMS[stream], *work, **more)
            self._unreported.append(call)
            self._launched += [call] if call.work_end else []
            return call

    def launch(self, ms, stream="main", kind=Kind.LAUNCH, nbytes=0):
        start = self.time
        work = self._queue(stream, round(ms * MS))
        return self._report(kind, start, nbytes, stream, work, site=0 if kind is Kind.LAUNCH else None)

    def blocking_copy(self, kind, ms, nbytes):
        start = self.time
        work = self._queue("main", round(ms * MS))
        self.time = work[1]
        self._report(kind, start, nbytes, work=work)

    @contextmanager
    def capture(self):
        self.ring_of_stamps = self.ring_of_stamps or VirtualStamps()
        self.capturing, self.graph = True, []
        try:
            yield self.graph
        finally:
            self.capturing, self.graph = False, None

    def replay(self, graph, stream="main"):
        """The nodes "fork", "and" and "join" make two branches."""
        time, stamps = 0, []
        for node in graph:
            if node == "fork":
                forked = time
            elif node == "and":
                time, reached = forked, time
            elif node == "join":
                time = max(time, reached)
            elif isinstance(node, int):
                stamps.append((time, node))
            else:
                time += round(node * MS)
        start = self.launch(time / MS, stream, Kind.GRAPH).work_start
        self._unwritten += [(start + time, number) for time, number in stamps]

    def foreign_launch(self, ms, stream="main"):
        """No source sees it."""
        self._queue(stream, round(ms * MS))

    def call(self, kind, ms, nbytes=0):
        start = self.time
        self.sleep(ms)
        self._report(kind, start, nbytes)

    def synchronize(self, kind=Kind.WAIT):
        start = self.time
        self.foreign_synchronize()
        self._report(kind, start)

    def foreign_synchronize(self):
        """No source sees it."""
        self.time = max([self.time + 1, *self._free.values()])

    def compile(self, ms):
        self.call(Kind.COMPILE, ms)

    # As a source.

    def start(self):
        self.sinks[0].note_conditions(source="a test", unseen=self.unseen)

    def stop(self):
        pass

    def gather(self, ready, until, is_urgent):
        calls = self._unreported
        while calls and calls[0].work_end <= self.time:
            ready.append(calls.popleft())
        for time, number in sorted((stamp for stamp in self._unwritten if stamp[0] <= self.time), key=lambda it: it[0]):
            self.ring_of_stamps.write(number, time)
        self._unwritten = [stamp for stamp in self._unwritten if stamp[0] > self.time]
        return min(until, calls[0].end - 1) if calls else until

    # As a device.

    def now(self):
        return self.time

    def pause(self, seconds):
        self.time = min(self.time + round(seconds * 1e9), max(self.time + 1, *self._free.values(), 0))

    def describe(self):
        return {"device": "virtual", "device_name": "Virtual GPU", "queued": True, "emulated": False}

    def stream_of(self, device, stream):
        if self.capturing:
            raise timing.CaptureError
        self.time += self.SCOPE
        return stream or "main"

    def find_capture(self, device, stream):
        if self.graph is not None:
            return SimpleNamespace(obstacle=None, is_going=lambda: self.capturing, stamp=self.graph.append)

    def report_bookkeeping(self, start):
        self._report(Kind.BOOKKEEPING, start)

    def open_bracket(self, stream):
        self._bracket = stream, self.time, max(self.time, self._free.get(stream, 0))

    def close_bracket(self):
        if self._bracket and self.time > self._bracket[1]:
            stream, start, begins = self._bracket
            ends = max(self.time, self._free.get(stream, 0))
            self._report(Kind.UNSEEN_WORK, start, 0, stream, (begins, ends, 0), unsure=max(0, self.time - begins))
        self._bracket = None

    def mark_launches(self, since, others):
        ends = [call.work_end for call in self._launched if call.end > since and call.thread not in others]
        self._launched = self._launched[-5000:]

        def wait():
            self.time = max(self.time, *ends)

        return [SimpleNamespace(is_done=lambda: self.time >= max(ends), wait=wait)] if ends else []

    def has_launched(self, since, others):
        return bool(self.mark_launches(since, others))

    def drain(self, array=None):
        self.drains += 1
        self.time = max([self.time, *self._free.values()])

    def stamps(self):
        return [self.ring_of_stamps] if self.ring_of_stamps else []

    def copy(self, array, reuse):
        """At 10 GB/s."""
        nbytes = array.nbytes
        return SimpleNamespace(nbytes=nbytes, run=lambda: self.sleep(nbytes / 1e7), result=lambda: np.array(array))

    def peak_memory(self):
        return 1000


def records(path, kind="frame"):
    return [record for line in path.read_bytes().splitlines() if (record := json.loads(line))["type"] == kind]


@contextmanager
def recording(path, clock=None, **options):
    clock = clock or VirtualGpu()
    with timing.Recorder(path, **{"output": "none", "warmup": 0, "clock": clock, **options}) as recorder:
        yield recorder, clock


def record(path, frames, body, clock=None, **options):
    """Run `body(recorder, clock, frame)` in each frame, and return the frame records."""
    with recording(path, clock, **options) as (recorder, clock):
        for frame in range(frames):
            with recorder.frame():
                body(recorder, clock, frame)
    return records(path)


def report(log):
    return " ".join(as_text(describe(read_log(log), details=True)).split())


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


def record_job(
    path,
    size,
    execute,
    render=None,
    moving=0.1,
    frames=10,
    job="a job",
    values=lambda frame: {"energy": 1.0},
    **options,
):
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
        recorder.note(rank_particles=100 * execute(rank, 0), **values(frame))

    for rank in reversed(range(size)):
        with recording(path, comm=VirtualRank(rank, size, gathered, job), **options) as (recorder, clock):
            for frame in range(frames):
                with recorder.frame():
                    body(rank, recorder, clock, frame)
