"""python -m warp_examples: lists the examples and their scenes."""

import inspect

from timing.cli.parser import Parser
from timing.report.blocks import Note, Table
from timing.report.terminal import show
from warp_examples import catalog


def main() -> None:
    Parser("python -m warp_examples", "Lists the examples and their scenes.").parse_args()
    for name, example in catalog.built_in().items():
        rows = [[scene, (inspect.getdoc(make) or "").partition("\n")[0]] for scene, make in example.scenes.items()]
        rows += [["FILE.toml", "Your own particles, material and walls."]] * bool(example.read_scene)
        show([Table(f"python -m warp_examples.{name}: {example.description}", ["--scene", ""], rows, 2)])
    show([Note("python -m warp_examples.scale runs any of them at growing counts. Each takes --help.")])


if __name__ == "__main__":
    main()
