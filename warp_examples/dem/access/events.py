"""What a scene asks the host to do at set steps: its dense fills, and its changes of constants."""

from warp_examples.core.turns import using
from warp_examples.dem.engine.engine import Engine


class Events:
    """A solver stops at the step of each event, and waits for the device there. A scene without any pays nothing."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._fills = engine.insertion.dense if engine.insertion else None

    def steps_due_before(self, steps: int) -> list[int]:
        return [step for step in (self._fills.due if self._fills else ()) if step < steps]

    def take_due(self) -> None:
        """Do what is due at the step that the run has stopped at."""
        if self._fills and self._engine.steps in self._fills.due:
            self._fill()

    def _fill(self) -> None:
        engine = self._engine
        assert self._fills is not None and engine.insertion is not None
        engine.finish()
        with using(engine.device):
            engine.walls.launch_poses()
            self._fills.pack(engine.steps, engine.particles)
            if engine.ranks.size == 1:  # A rank reserves its rows in its own `rebuild`.
                engine.reserve_rows_until(engine.steps)
            engine.rebuild()
            engine.finish()
