"""A step's work on heat and a user's values: adding up their flows, and changing them. See `data/flows.py`."""

import functools
from typing import NamedTuple

import warp as wp

from warp_examples.dem.data.force_sums import add_to_extra_sum, read_and_clear_extra_sum
from warp_examples.dem.data.model import Model
from warp_examples.dem.laws.law import Grain
from warp_examples.dem.step.entries import Block
from warp_examples.stepping.clock import report_fault
from warp_examples.stepping.faults import FLOW_OUT_OF_RANGE


class FlowSums(NamedTuple):
    add_flows: wp.Function
    summed_flows: wp.Function


@functools.cache
def make_flow_sums(flowing: tuple[bool, ...]) -> FlowSums:
    """Build the functions that keep the sums of those flows that the scene has."""

    @wp.func
    def add_flows(model: Model, block: Block, row: int, grain: Grain, flows: wp.vec4) -> None:
        for index in range(4):
            fits = flows[index] == 0.0
            if wp.static(flowing[index]):
                units = flows[index] * model.flows.units[index]
                fits = add_to_extra_sum(model.sums, block.sums_address, index, row, row - block.first_row, units)
            if not fits:
                report_fault(model.schedule, FLOW_OUT_OF_RANGE, grain.id)

    @wp.func
    def summed_flows(model: Model, block: Block, row: int) -> wp.vec4:
        flows = wp.vec4()
        for index in range(4):
            if wp.static(flowing[index]):
                units = read_and_clear_extra_sum(model.sums, block.sums_address, index, row, block.thread)
                flows[index] = units / model.flows.units[index]
        return flows

    return FlowSums(add_flows, summed_flows)
