"""What `timing.compare` returns."""

from dataclasses import asdict, dataclass, field

from timing.analysis.compare import Comparison
from timing.analysis.regression import what_slowed
from timing.log.records import Record
from timing.report import markup, terminal
from timing.report.blocks import Block, Note
from timing.report.comparison import describe_comparison


@dataclass(repr=False)
class Compared:
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """What fails the limit, if one was given."""
    _notes: list[str] = field(default_factory=list)
    _programs: Comparison | None = None
    _children: Comparison | None = None

    @property
    def changes(self) -> list[Record]:
        """A row for each phase, and then for each total."""
        return [asdict(change) for change in self._programs.changes] if self._programs else []

    @property
    def grew(self) -> str | None:
        """The scope that holds most of the growth, in words, if the second side is slower."""
        programs = self._programs
        return what_slowed(programs.before, programs.after, programs.changes) if programs else None

    def _tables(self) -> list[Block]:
        blocks: list[Block] = [Note(text) for text in self._notes]
        if self._programs:
            blocks += describe_comparison(self._programs)
        if self._children:
            blocks += [Note(""), Note("Child processes", "verdict"), *describe_comparison(self._children)]
        return blocks

    def _remarks(self) -> list[Block]:
        remarks = [*self.warnings, *self.failures]
        return [Note(f"{text[0].upper()}{text[1:].rstrip('.')}.", "warning") for text in remarks]

    def __repr__(self) -> str:
        return terminal.as_text([*self._tables(), *self._remarks()]).strip()

    def _repr_html_(self) -> str:
        return markup.for_notebook([*self._tables(), *self._remarks()])
