"""Each test of a mechanism of the back end fails when that mechanism is turned off."""

import inspect
import math
from functools import partial
from unittest import mock

import numpy as np
import pytest

import spile.numpy as jnp
from spile._impl.model.machine import Machine
from spile._impl.ops.control.cond import cond_p
from spile._impl.ops.control.scan import scan_p
from spile._impl.ops.indexing import scatter_p
from spile._impl.ops.shape import slice_p
from spile._impl.passes import rewrite
from spile._impl.trace.basic import add_any_p
from tests.api import test_limits
from tests.backend import test_moves, test_plans, test_short_reductions, test_skipping, test_threads


def off(target, replacement=lambda *args: None):
    return mock.patch(f"spile._impl.{target}", replacement)


def machine_with(**fields):
    return off("backends.generate.Machine", type("Changed", (Machine,), fields))


def refusing(change):
    def accepts(machine, name, before, after):
        return name != change and Machine.accepts(machine, name, before, after)

    return machine_with(accepts=accepts)


def without_fission():
    return off("passes.control.emit_scan", lambda graph, *call: graph.emit(scan_p, *call))


def without_rule(primitive, name):
    kept = [rule for rule in rewrite._optional[primitive] if rule.__name__ != name]
    assert len(kept) < len(rewrite._optional[primitive])
    return mock.patch.dict(rewrite._optional, {primitive: kept})


def unshared_tiles():
    return off("loops.scheduling.groups.Group.admit")


def whole_interior(schedule):
    return 0, schedule.vector.extent // schedule.block, {}, {}


TESTS = vars(test_limits) | vars(test_plans) | vars(test_skipping) | vars(test_threads)
TESTS |= vars(test_moves) | vars(test_short_reductions)

# By the name of a test: what turns its mechanism off, and the test's arguments.
SWITCHES = {
    "a_softmax_and_its_gradient_are_one_kernel_with_no_large_temporary": [unshared_tiles()],
    "a_loop_on_small_values_has_no_kernel_and_no_memory": [
        off("loops.lowering.context._REGISTER_VECTORS", 0)
    ],
    "updates_in_a_loop_copy_the_argument_once": [
        off("loops.memory._Planner._obstacle", lambda *args: "it is shared")
    ],
    "the_gradient_of_a_regression_reads_its_rows_once": [unshared_tiles()],
    "the_stages_of_a_stencil_share_tiles_that_overlap": [
        refusing("overlap"),
        (703, 301),
    ],
    "cells_with_a_few_components_become_a_structure_of_arrays": [
        refusing("structure of arrays"),
        (1001, 5),
        True,
    ],
    "a_scatter_of_numbers_drops_by_a_branch_and_clamps_nothing": [
        off("loops.rebuild.Assignment.checked", property(lambda self: (), lambda self, _: None)),
        np.int32,
    ],
    "an_operand_of_any_width_is_packed_in_panels": [
        machine_with(product_rows=1000),
        (130, 40, 259),
        False,
    ],
    "wide_products_with_different_panels_share_tiles": [unshared_tiles()],
    "points_taken_in_pairs_are_copied_into_columns": [refusing("repack")],
    "long_chains_are_interleaved": [
        off("loops.scheduling.vectorise._interleave", lambda nest, choice, extents: choice),
        1001,
    ],
    "plain_products_need_no_code_of_their_own": [
        off("loops.scheduling.vectorise.schedule_strided")
    ],
    "products_need_no_blas": [
        off("backends.generate.Machine", partial(Machine, l2_bytes=1024)),
        "ik,kj",
        (67, 75),
        (75, 51),
    ],
    "layers_that_are_alike_share_their_code": [off("backends.cpu.kernels._SHORT_NEST", math.inf)],
    "a_mapped_scan_is_interchanged": [refusing("interchange"), 37, 3],
    "a_mapped_while_is_interchanged": [refusing("interchange")],
    "loops_that_do_not_depend_on_each_other_run_together": [refusing("together")],
    "the_interior_of_a_stencil_runs_apart_from_its_edges": [
        off("backends.cpu.nests.find_interior", whole_interior)
    ],
    "a_stencil_that_sets_the_interior_is_one_sweep": [
        off("loops.lowering.updates._lower_as_select")
    ],
    "a_shift_by_some_data_reads_runs_and_is_right_where_they_break": [
        off("backends.cpu.points.Point._counts_along_lanes"),
        5,
    ],
    "short_integers_fill_whole_vectors": [off("loops.steps.Nest.lane_bytes", 4), "uint8"],
    "a_product_of_a_few_terms_fuses_with_its_reader": [
        off("backends.generate.Machine", partial(Machine, short_axis=1))
    ],
    "a_solver_that_needs_no_carry_runs_before_the_scan": [refusing("fission")],
    "keys_are_split_before_a_scan": [refusing("fission")],
    "the_gradient_of_a_bias_is_summed_after_the_scan": [without_fission()],
    "long_pieces_of_a_concatenation_each_run_their_own_code": [
        off("loops.scheduling.split.MOST_PIECES", 1)
    ],
    "a_scatter_into_a_small_array_is_shared_out": [
        off("loops.scheduling.groups._MAX_COPIES", 1),
        "add",
    ],
    "an_update_of_one_window_is_in_place_and_shared_out": [
        off("loops.scheduling.groups._tile_variable"),
        1,
    ],
    "two_grids_that_update_each_other_need_no_third": [
        off("loops.lowering.builder.Lowering.is_last_reader")
    ],
    "setting_all_of_an_array_copies_nothing": [without_rule(scatter_p, "update_everything")],
    "tiles_that_are_laid_out_as_an_image_are_copied_row_by_row": [refusing("factor")],
    "a_long_loop_that_batch_elements_share_is_not_repeated_by_each_tile": [
        machine_with(accepts=lambda *args: True)
    ],
    "a_map_that_bounds_memory_stays_a_loop": [
        off("passes.fission._Scan._stays_small", lambda *args: True)
    ],
    "a_masked_sum_runs_only_its_live_range": [off("passes.control._counting")],
    "a_short_first_axis_is_cut_with_the_next": [
        refusing("next axis"),
        lambda x: jnp.sin(jnp.exp(x)),
        [(5, 501, 700)],
    ],
    "a_long_cumulation_is_shared_out": [
        refusing("two passes"),
        "cumsum",
        False,
        (300_007,),
    ],
    "each_kind_of_update_touches_only_its_window": [
        without_rule(rewrite.ELEMENTWISE, "operate_on_window"),
        "divide",
        3.0,
    ],
    "a_function_that_is_called_many_times_is_compiled_once": [
        off("passes.functions._LEAST_SAVED", math.inf)
    ],
    "an_elementwise_step_overwrites_its_state": [off("loops.pipeline.propose_reuse"), (301, 203)],
    "a_masked_store_runs_only_its_live_range": [
        off("loops.scheduling.tiling.live_ranges", lambda *args: {}),
        131,
    ],
    "a_matrix_and_its_scaled_transpose_are_read_in_one_pass": [
        off("loops.pipeline.order_as_in_memory")
    ],
    "a_few_loops_of_unequal_length_each_run_alone": [refusing("interchange"), 3],
    "a_short_branch_on_scalars_is_a_select": [
        without_rule(cond_p, "select_between_short_branches")
    ],
    "a_traced_roll_is_read_in_runs": [off("loops.scheduling.interior._are_known_before"), 7],
    "a_vector_jumps_over_an_arm_that_no_lane_takes": [
        refusing("arm"),
        0.01,
    ],
    "a_tile_skips_a_branch_that_none_of_its_elements_takes": [refusing("skip")],
    "the_steps_of_a_map_are_shared_out": [refusing("parallel map"), 37],
    "a_scatter_into_a_large_array_is_dealt_into_buckets": [
        refusing("buckets"),
        (600_001,),
        1,
        "drop",
    ],
    "a_mapped_loop_with_routines_is_interchanged": [
        off("loops.scheduling.independence._is_batch_axis"),
        37,
        6,
    ],
    "routines_and_loops_with_large_states_run_together": [refusing("together")],
    "a_lookup_by_a_table_leaves_a_loop": [off("passes.control._gathers_numbers")],
    "one_colour_of_a_checkerboard_is_computed_in_one_pass": [
        off("loops.lowering.builder.Lowering._terms_of_updates", lambda self: set())
    ],
    "the_last_of_a_scans_states_needs_no_stack": [without_rule(slice_p, "last_row_is_the_carry")],
    "work_leaves_a_scan": [refusing("fission")],
    "many_pieces_are_joined_one_by_one": [
        off("loops.lowering.updates.MOST_PIECES", math.inf),
        (3,),
        1,
    ],
    "the_work_of_compiling_a_chain_grows_no_faster_than_the_chain": [
        off("backends.cpu.points._is_operand"),
        "bump",
    ],
    "the_gradient_through_many_slices_takes_linear_work": [
        without_rule(add_any_p, "accumulate_slice_in_place")
    ],
    "a_chain_of_short_reductions_is_one_nest": [
        off("loops.lowering.reductions._is_worth_spelling_out"),
        jnp.var,
    ],
    "a_short_sum_of_long_chains_merges_with_their_nest": [
        off("loops.lowering.reductions._is_worth_spelling_out", lambda *args: True)
    ],
    "the_derivative_of_a_padded_pool_is_one_nest": [off("loops.lowering.lower._rereads_cheaply")],
    "a_result_is_not_copied_to_reshape_it": [
        off("loops.lowering.builder.Lowering._before_reshapes", lambda self: self.jaxpr.outvars)
    ],
}


@pytest.mark.parametrize("name", SWITCHES)
def test_it_fails_without_its_mechanism(name):
    test = TESTS[f"test_{name}"]
    switch, *values = SWITCHES[name]
    given = iter(values)
    args = [None if x == "any_target" else next(given) for x in inspect.signature(test).parameters]
    # A wrong result would be another kind of failure, in NumPy's words.
    with switch, pytest.raises(AssertionError, match=r"^assert"):
        test(*args)
