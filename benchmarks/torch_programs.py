"""Ordinary PyTorch programs that a timer can disturb. Each is a context manager, which gives one step of its loop."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

Step = Callable[[], object]
WIDTH = 256


def _network(layers: int) -> torch.nn.Module:
    torch.manual_seed(0)
    parts = [part for _ in range(layers) for part in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU())]
    return torch.nn.Sequential(*parts).cuda()


def kernels_ms(step: Step, repeats: int = 10) -> float:
    """What a step's kernels sum to in PyTorch's profiler."""
    step()
    with torch.profiler.profile() as profiler:
        for _ in range(repeats):
            step()
        torch.cuda.synchronize()
    work = [event for event in profiler.events() if event.device_type.name == "CUDA" and not event.is_user_annotation]
    return sum(event.device_time for event in work if not event.name.startswith("Memcpy")) / repeats / 1e3


def profile_succeeds(step: Step) -> bool:
    """Take a step under PyTorch's profiler, and return whether that ended without failing an assertion of its own.

    Beside busy threads, PyTorch 2.11 fails it within some hundreds of profiles, also in a process with no timer.
    """
    try:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
            step()
    except RuntimeError as error:
        if "inserted.second INTERNAL ASSERT FAILED" not in str(error):
            raise
        return False
    return True


@contextmanager
def beside(work: Step) -> Iterator[None]:
    """Another thread calls `work` again and again."""
    is_over = threading.Event()

    def repeat() -> None:
        while not is_over.is_set():
            work()

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(repeat)
        try:
            yield
        finally:
            is_over.set()
        job.result()


@contextmanager
def training() -> Iterator[Step]:
    """An eager step of a small network, in which the GPU mostly waits for Python."""
    network, batch = _network(12), torch.randn(WIDTH, WIDTH, device="cuda")
    optimizer = torch.optim.Adam(network.parameters())

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(network(batch), batch)
        loss.backward()
        optimizer.step()
        return loss.item()

    yield step


@contextmanager
def backward_beside_a_busy_thread() -> Iterator[Step]:
    """Autograd launches its kernels without the GIL, which the other thread gives up only every 5 ms."""
    loss = _network(12)(torch.randn(WIDTH, WIDTH, device="cuda")).square().mean()

    def step() -> None:
        loss.backward(retain_graph=True)
        torch.cuda.synchronize()

    with beside(lambda: sum(range(1000))):
        yield step


@contextmanager
def serving() -> Iterator[Step]:
    """Four threads each answer a request on a stream of their own."""
    network, streams = _network(12), [torch.cuda.Stream() for _ in range(4)]
    request = torch.randn(8, WIDTH)

    def answer(stream: torch.cuda.Stream) -> torch.Tensor:
        with torch.cuda.stream(stream), torch.inference_mode():
            return network(request.cuda()).cpu()

    with ThreadPoolExecutor(len(streams)) as pool:
        yield lambda: list(pool.map(answer, streams))


@contextmanager
def prefetching() -> Iterator[Step]:
    """The allocator calls the driver under its own lock, for which the other thread waits while it holds the GIL."""
    network, loader = _network(12), torch.cuda.Stream()
    on_host = torch.randn(WIDTH, WIDTH).pin_memory()

    def step() -> float:
        with torch.cuda.stream(loader):
            batch = on_host.cuda(non_blocking=True)
        torch.cuda.current_stream().wait_stream(loader)
        batch.record_stream(torch.cuda.current_stream())
        with torch.no_grad():
            return network(batch).sum().item()

    pause = threading.Event()
    with beside(lambda: (torch.cuda.memory_allocated(), pause.wait(0.001))):
        yield step


@contextmanager
def compiled_with_a_graph_break() -> Iterator[Step]:
    """Between its graphs, Dynamo traces every Python function that is called."""
    network, batch = _network(4), torch.randn(WIDTH, WIDTH, device="cuda")

    @torch.compile(backend="aot_eager")
    def halves(values: torch.Tensor) -> torch.Tensor:
        values = network(values)
        return network(values) if values.sum().item() > 0 else values

    def step() -> None:
        with torch.no_grad():
            halves(batch)

    yield step
