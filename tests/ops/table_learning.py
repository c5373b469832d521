"""Random samplers, and the functions and initialisers of neural networks."""

from tests.ops.rows import (
    COMPLEXES,
    F32,
    FLOATS,
    INTEGERS,
    SINGLE_AND_DOUBLE,
    each,
    rows,
    with_definitions,
)

DEFINITIONS = [
    "key = jax.random.fold_in(jax.random.key(42), k)",
    "raw = jax.random.fold_in(jax.random.PRNGKey(-7), k)",
    "random = jax.random",
    "nn = jax.nn",
    "init = jax.nn.initializers",
]
SAMPLER = {"smooth": False, "costly": True, "tolerance": 10}
SMOOTH = SAMPLER | {"smooth": True}
ACTIVATIONS = (
    "celu elu gelu glu hard_sigmoid hard_silu hard_swish hard_tanh identity leaky_relu log_sigmoid "
    "mish relu relu6 selu sigmoid silu soft_sign softplus sparse_plus sparse_sigmoid squareplus "
    "swish tanh softmax log_softmax logsumexp logmeanexp standardize"
)

_ROWS = [
    *rows(
        SINGLE_AND_DOUBLE,
        """
        random.key_data(random.split(key, (2, 3))), random.split(raw),
            random.key_data(random.clone(key)), s
        random.uniform(key, (5,), s.dtype), random.normal(raw, (5,), s.dtype),
            random.bits(random.wrap_key_data(raw), (3,))
        """,
        smooth=False,
    ),
    *each(
        FLOATS,
        "uniform normal exponential gumbel laplace logistic maxwell rademacher",
        "random.{}(key, (3, 5), s.dtype), random.{}(raw)",
        **SAMPLER,
    ),
    *each(
        SINGLE_AND_DOUBLE,
        "lognormal pareto rayleigh wald",
        "random.{}(key, p, (2, 3, 4))",
        **SMOOTH,
    ),
    *each(
        SINGLE_AND_DOUBLE,
        "gamma loggamma chisquare t dirichlet",
        "random.{}(raw, p), jax.grad(lambda a: (random.{}(key, a) ** 2).sum())(p)",
        **SAMPLER,
    ),
    *rows(
        INTEGERS,
        "random.randint(key, (2, 3, 4), 1, j + 100, s.dtype), "
        "random.randint(raw, (9,), 0, 256, s.dtype)",
        **SAMPLER,
    ),
    *rows(
        COMPLEXES,
        "random.normal(key, (4,), s.dtype), random.orthogonal(key, 3, dtype=s.dtype)",
        **SAMPLER,
    ),
    *rows(
        SINGLE_AND_DOUBLE,
        """
        random.uniform(key, (3, 4), minval=x, maxval=x + p), random.truncated_normal(key, -p, q)
        random.triangular(key, -p, f / 4, q), random.weibull_min(key, 2.0, p, (3, 4)),
            random.cauchy(key, (4,))
        [random.multivariate_normal(key, x, m @ m.T + jnp.eye(4), (2, 3), method=way) for way in
            ('cholesky', 'svd', 'eigh')]
        """,
        **SMOOTH,
    ),
    *rows(
        SINGLE_AND_DOUBLE,
        """
        random.bernoulli(key, abs(f)), random.bernoulli(key, 0.3, (40,), 'high'),
            random.geometric(key, abs(f))
        random.categorical(key, x), random.categorical(key, x, 0, (2, 4)), random.categorical(key,
            u, shape=(3,), replace=False)
        random.gumbel(key, (9,), s.dtype, 'high'), random.double_sided_maxwell(key, 1.0, s, (5,))
        random.permutation(key, 9), random.permutation(key, x, 1), random.permutation(key, x, 1,
            independent=True)
        random.choice(key, u, (5,)), random.choice(key, x, (2,), False, axis=1), random.choice(key,
            4, (9,), p=p[0]), random.choice(key, 4, (3,), False, p[0])
        random.beta(key, p, q), random.f(key, p, q)
        random.generalized_normal(key, 1.5, (5,)), random.ball(key, 3, 3, (2,)), s
        random.poisson(key, p), random.poisson(key, 9 * p * q, (5, 3, 4)), random.poisson(key, 0.0)
        random.binomial(key, jnp.floor(30 * p * q), abs(f), (5, 3, 4)), random.binomial(key, 5,
            f[0])
        random.multinomial(key, 50, p / p.sum(-1, keepdims=True)), random.multinomial(key, 9, p[0] /
            p[0].sum(), shape=(2, 4))
        random.orthogonal(key, 3, (2,), s.dtype), random.orthogonal(key, 2, m=4)
        """,
        **SAMPLER,
    ),
    *each(FLOATS, ACTIVATIONS, "nn.{}(x)", costly=True, tolerance=2),
    *rows(
        SINGLE_AND_DOUBLE,
        """
        nn.gelu(x, False), nn.log1mexp(p), nn.elu(x, 0.5), nn.one_hot(j, 2, axis=0, dtype=s.dtype)
        nn.softmax(x, 0, b), nn.softmax(t, (0, 2)), nn.standardize(x, 0, algorithm='stable')
        nn.logsumexp(x, 1, y, True, True), nn.logsumexp(x, where=b), nn.logmeanexp(x, 1, b)
        """,
        **SMOOTH,
    ),
    *rows(
        F32,
        """
        nn.dot_product_attention(image, image[:, :4, :3], image[:, 1:, 3:], m[0], is_causal=True,
            return_residual=True)[0]
        nn.dot_product_attention(t, t * 2, t * t, mask=b[0, :2], scale=0.3, local_window_size=(1,
            0))
        nn.dot_product_attention(image, image, image, query_seq_lengths=j[0, :2] + 3,
            key_value_seq_lengths=j[1, 1:3] + 2)
        nn.dot_product_attention(t, t, t, return_residual=True), nn.log_softmax(x, 1, b)
        """,
        **SAMPLER,
    ),
    *each(
        F32 + COMPLEXES[:1],
        "glorot_uniform he_normal kaiming_uniform xavier_normal "
        "normal glorot_normal xavier_uniform he_uniform kaiming_normal lecun_normal lecun_uniform "
        "orthogonal delta_orthogonal",
        "init.{}()(key, (3, 2, 4), s.dtype)",
        **SAMPLER,
    ),
    *rows(
        F32,
        """
        init.zeros(key, (2,)), init.ones(key, (2,), 'int32'), init.constant(v)(key, (2, 4)),
            init.uniform(s)(key, (3,))
        init.truncated_normal(2.0, upper=1.0)(key, (5,)), init.orthogonal(2.0, 0)(key, (5, 2, 2))
        init.variance_scaling(3.0, 'fan_geo_avg', 'normal', (1, 2), 3, 0)(key, (2, 3, 2, 4))
        """,
        **SAMPLER,
    ),
]
ROWS = with_definitions(DEFINITIONS, _ROWS)
