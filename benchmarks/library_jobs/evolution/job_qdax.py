"""QDax: ten generations of MAP-Elites for a planar arm."""

import functools
import jax
from qdax.core.containers.mapelites_repertoire import compute_euclidean_centroids
from qdax.core.emitters.mutation_operators import isoline_variation
from qdax.core.emitters.standard_emitters import MixingEmitter
from qdax.core.map_elites import MAPElites
from qdax.tasks.arm import arm_scoring_function
from qdax.utils.metrics import default_qd_metrics

GROUP = "loops"
RTOL = 1e-3


def build():
    vary = functools.partial(isoline_variation, iso_sigma=0.05, line_sigma=0.1, minval=0.0, maxval=1.0)
    emitter = MixingEmitter(lambda x, key: x, vary, 1.0, 64)
    search = MAPElites(arm_scoring_function, emitter, functools.partial(default_qd_metrics, qd_offset=1.0))
    centroids = compute_euclidean_centroids((10, 10), 0.0, 1.0)

    def run(key):
        repertoire, state, _ = search.init(jax.random.uniform(key, (64, 8)), centroids, key)
        return jax.lax.scan(search.scan_update, (repertoire, state, key), length=10)[1]

    return run, (jax.random.PRNGKey(0),)
