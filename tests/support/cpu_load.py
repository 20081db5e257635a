"""CPU work for programs under `timing run`. It is in a module so that they share one compiled kernel."""

import warp as wp

wp.set_module_options({"enable_backward": False})


@wp.kernel
def churn(values: wp.array[float], rounds: int):
    for _ in range(rounds):
        values[wp.tid()] = 0.5 * values[wp.tid()] + 1.0


values = wp.zeros(1000, device="cpu")


def work(rounds=300):
    wp.launch(churn, 1000, [values, rounds], device="cpu")
