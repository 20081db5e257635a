"""The parts of observing a GPU that can be tested without one."""

import ctypes
import ctypes.util
import importlib
import sys
from enum import IntEnum
from types import SimpleNamespace

import pytest
import warp as wp

from timing.sources.conditions import Conditions
from timing.sources import call_hooks, profilers, warp_cuda
from timing.sources.interrupts import Redelivery
from timing.sources.protocol import Call, Launch
from timing.sources.warp_host import native_library


@pytest.mark.skipif(sys.platform != "linux", reason="CUPTI's callbacks exist only on Linux")
def test_ctrl_c_inside_a_callback_reaches_the_program():
    def callback(*_):
        raise KeyboardInterrupt

    recoveries, numbers = [], (ctypes.c_int * 2)()
    native = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(callback)
    redelivery = Redelivery(callback, lambda: recoveries.append(1))
    try:
        with pytest.raises(KeyboardInterrupt):
            ctypes.CDLL(ctypes.util.find_library("c")).qsort(numbers, 2, 4, native)
            recoveries.append("the program went on")
    finally:
        redelivery.close()
    assert recoveries == [1]


@pytest.mark.skipif(sys.platform != "linux", reason="CUPTI exists only on Linux")
def test_unfinished_and_dropped_kernel_records_mark_the_table(monkeypatch):
    from timing.kernels import cupti as module

    def count_dropped(context, stream, address):
        ctypes.c_size_t.from_address(address).value = 3

    def flush(flags):
        kernel = {"kind": kinds.CONCURRENT_KERNEL, "name": "step", "stream_id": 7}
        copy = {"kind": kinds.MEMCPY2, "copy_kind": 10, "bytes": 64, "stream_id": 7}
        times = [(kernel, 10**15, 10**15 + 2000), (kernel, 10**15, 0), (kernel, 0, 0), (copy, 10**15, 10**15 + 9)]
        takers[0]([SimpleNamespace(**fields, start=start, end=end) for fields, start, end in times])

    kinds, takers = IntEnum("Kind", "CONCURRENT_KERNEL MEMCPY MEMCPY2 MEMSET OVERHEAD"), []
    cupti = SimpleNamespace(
        ActivityKind=kinds,
        get_timestamp=lambda: 10**15,
        activity_register_callbacks=lambda request, take: takers.append(take),
        activity_enable=int,
        activity_disable=int,
        activity_flush_all=flush,
        activity_get_num_dropped_records=count_dropped,
    )
    monkeypatch.setattr(module, "load_cupti", lambda: cupti)
    subscription = SimpleNamespace(calls=SimpleNamespace(graphs_built=set()))
    collector = module.CuptiCollector(SimpleNamespace(subscription=subscription, before_giving_way=[]))
    collector.close()
    table, activity = collector.records(0, 0)
    rows = [(row["name"], row["calls"], row["total_ms"]) for row in table["rows"]]
    assert rows == [("step", 1, 0.002), ("copy, peer to peer", 1, 0.000009)]
    assert (table["incomplete"], activity["complete"]) == (["CUPTI lost 5 records"], False)


@pytest.mark.parametrize("known_as", ["GPU-1f", "MIG-1f", "nothing"])
def test_a_cards_state_is_read_or_said_to_be_unknown(monkeypatch, known_as):
    import pynvml

    def find(uuid):
        if uuid != known_as:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return "instance" if uuid.startswith("MIG") else "card"

    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580",
        "nvmlDeviceGetHandleByUUID": find,
        "nvmlDeviceGetDeviceHandleFromMigDeviceHandle": {"instance": "card"}.get,
        "nvmlDeviceGetClockInfo": lambda card, clock: 1000,
        "nvmlDeviceGetTemperatureV": lambda card, sensor: 90,
        "nvmlDeviceGetCurrentClocksEventReasons": {"card": 0x20}.get,
        "nvmlDeviceGetComputeRunningProcesses": lambda part: ["this process", "another"],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    monkeypatch.setattr(wp, "get_device", lambda name: SimpleNamespace(uuid="GPU-1f", name="A card"))
    conditions = Conditions("cuda:0")
    conditions.close()
    record = conditions.record
    if known_as == "nothing":
        assert record["unreadable"] == "Not Found"
    else:
        assert (record["throttled"], record["other_processes"]) == (["heat"], 1)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("wp_volume_create_device", Launch.BUILD),
        ("wp_volume_from_active_voxels_device", Launch.BUILD),
        ("wp_mesh_create_device", Launch.BUILD),
        ("wp_bvh_create_device", Launch.BUILD),
        ("wp_mesh_refit_device", Launch.WORK),
        ("wp_memcpy_p2p", Launch.WORK),
        ("wp_memcpy_batch", Launch.WORK),
        ("wp_texture_copy_device", Launch.WORK),
        ("wp_apic_get_cuda_graph_exec", Call.COMPILE),
        ("wp_texture_get_mip_level_array_device", None),
    ],
)
def test_without_cupti_warps_native_calls_are_heard_as_what_they_are(monkeypatch, name, kind):
    wp.init()
    heard, arguments = [], [0] * len(getattr(native_library(), name).argtypes)
    core = SimpleNamespace(**{name: lambda *_: "result"})
    monkeypatch.setattr(warp_cuda, "native_library", lambda: core)
    monkeypatch.setattr(warp_cuda, "_place", lambda *_: (1, 2))
    monkeypatch.setattr(call_hooks, "launch", lambda listener, context, stream, kind=Launch.WORK: heard.append(kind))
    monkeypatch.setattr(call_hooks, "call", lambda listener, kind: heard.append(kind))
    warp_cuda.WarpCalls(SimpleNamespace(listener=object))
    getattr(core, name)(*arguments)  # a first use may also load Warp's own kernels
    heard.clear()
    assert getattr(core, name)(*arguments) == "result"
    assert heard == ([kind] if kind else [])


def test_a_profiler_is_announced_before_it_starts_whenever_it_is_imported(tmp_path, monkeypatch):
    code = "class Profile:\n    def __init__(self, heard): heard.append('started')"
    for name in ("early_profiler", "late_profiler"):
        (tmp_path / f"{name}.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    starts = [
        ("early_profiler", "Profile.__init__", "early"),
        ("late_profiler", "Profile.__init__", "late"),
        ("late_profiler", "a_call_of_another_version", "late"),
    ]
    monkeypatch.setattr(profilers, "_STARTS", starts)
    heard, early = [], importlib.import_module("early_profiler")
    profilers.announce_profilers(heard.append)
    early.Profile(heard)
    importlib.import_module("late_profiler").Profile(heard)
    assert heard == ["early", "started", "late", "started"]


def test_threads_that_open_their_first_recorders_at_once_share_one_source(command, tmp_path):
    """A second source would be refused by CUPTI, and the first would hear both threads."""
    (tmp_path / "program.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from timing.sources.choice import gpu_calls\n"
        "print(len(set(ThreadPoolExecutor(8).map(lambda _: gpu_calls(), range(8)))))"
    )
    assert command("program").stdout.strip() == "1"
