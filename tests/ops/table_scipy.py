"""SciPy's functions, beside its linear algebra. tests/science has their accuracy."""

from tests.ops.rows import COMPLEXES, F32, SINGLE_AND_DOUBLE, each, rows, with_definitions

DEFINITIONS = [
    "special = jax.scipy.special",
    "stats = jax.scipy.stats",
    "signal = jax.scipy.signal",
    "solvers = jax.scipy.sparse.linalg",
    "transform = __import__(jax.__name__ + '.scipy.spatial.transform', fromlist=['Slerp'])",
]
OPTIONS = {"costly": True, "tolerance": 30}

_ROWS = [
    *each(
        SINGLE_AND_DOUBLE,
        "erf erfc erfcx ndtr log_ndtr expit gamma gammaln gammasgn digamma i0 i0e i1 i1e dawsn "
        "fresnel sici softmax log_softmax",
        "special.{}(x)",
        **OPTIONS,
    ),
    *each(SINGLE_AND_DOUBLE, "exp1 expi", "special.{}(p[0, 0])", costly=True, tolerance=1e3),
    *rows(
        F32,
        """
        special.expn(2, p[0, 0])
        special.hyp1f1(p, q, f), special.hyp2f1(p, q, p + q, f / 2)
        lax.zeta(p + 1, q), lax.polygamma(j.astype(p.dtype), p), special.logsumexp(x, 1, p)
        lax.igamma_grad_a(p, q), lax.random_gamma_grad(p, q), lax.optimization_barrier(x)
        lax.betainc(p, q, p / (p + q))
        """,
        smooth=False,
        **OPTIONS,
    ),
    *each(SINGLE_AND_DOUBLE, "entr factorial spence loggamma", "special.{}(p)", **OPTIONS),
    *each(SINGLE_AND_DOUBLE, "erfinv ndtri logit", "special.{}(abs(f))", **OPTIONS),
    *each(
        SINGLE_AND_DOUBLE,
        "beta betaln gammainc gammaincc xlogy xlog1py rel_entr kl_div boxcox boxcox1p poch owens_t",
        "special.{}(p, q[0])",
        **OPTIONS,
    ),
    *rows(
        SINGLE_AND_DOUBLE,
        """
        special.betainc(p, q, abs(f)), special.multigammaln(p + 1, 3), special.comb(p + 3, q)
        special.polygamma(j, p), special.zeta(p + 1, q)
        lax.lgamma(x), lax.digamma(p), lax.igamma(p, q), lax.igammac(p, q), lax.bessel_i0e(x),
            lax.bessel_i1e(x)
        special.bessel_jn(p + 9, v=3, n_iter=30), special.wofz(x + 1j * p)
        special.sph_harm_y(j[0] + 1, -j[1], p[0], v, n_max=3)
        stats.norm.logpdf(x, y, p), stats.t.logpdf(x, p, scale=q), stats.truncnorm.logpdf(f, -1 - p,
            1 + q)
        stats.gamma.logpdf(p, q), stats.beta.logpdf(abs(f), p, q), stats.poisson.logpmf(j, p),
            stats.binom.logpmf(j, 3, abs(f))
        stats.multivariate_normal.logpdf(x, v, m @ m.T + jnp.eye(4)),
            stats.multivariate_normal.pdf(x, v, p[0, 0])
        stats.dirichlet.logpdf(p[:2] / 7, q[0, :3]), stats.multinomial.pmf(j[0], 4, p[0] /
            p[0].sum()), stats.sem(x, 1)
        kde = stats.gaussian_kde(x[:2], 'silverman', p[0]); kde(y[:2]), kde.integrate_kde(kde),
            kde.integrate_gaussian(v[:2], jnp.eye(2))
        kde = stats.gaussian_kde(u); kde.logpdf(v), kde.integrate_box_1d(0.0, 1.0),
            kde.resample(jax.random.key(0), (3,))
        jax.scipy.fft.dct(x, norm='ortho'), jax.scipy.fft.idct(u, n=5), jax.scipy.fft.dctn(t, s=(2,
            5), axes=(1, 2)), jax.scipy.fft.idctn(x, norm='ortho')
        [jax.scipy.ndimage.map_coordinates(x, [2 * v, 2 * w], 1, mode, 0.5) for mode in ('constant',
            'nearest', 'wrap', 'mirror', 'reflect')]
        jax.scipy.ndimage.map_coordinates(x, [v, w], 0), jax.scipy.integrate.trapezoid(x, v),
            jax.scipy.cluster.vq.vq(x, m)
        grid = jax.scipy.interpolate.RegularGridInterpolator((jnp.arange(2.0) * 3, jnp.arange(
            t.shape[1]) - 1.0), t, fill_value=None); grid(x[:, :2]), grid(v[:2], 'nearest')
        signal.detrend(u, bp=3), signal.detrend(t, 1, 'constant'), signal.welch(image.ravel(), 2.0,
            nperseg=16, average='median')
        signal.csd(image.reshape(2, -1), kernel.reshape(2, -1), nperseg=9, nfft=12,
            scaling='spectrum')
        spectra = signal.stft(kernel.reshape(-1, 2), nperseg=8, axis=0, boundary='odd'); spectra,
            signal.istft(spectra[2], freq_axis=0)[1], signal.istft(spectra[2][:, 0])
        turn = transform.Rotation.from_quat(x); turn.as_matrix(), turn.as_rotvec(), turn.as_mrp(),
            turn.as_euler('ZYX'), turn.as_euler('xzx', True), turn.as_quat(True, True)
        turn = transform.Rotation.from_rotvec(x[:, :3]) * transform.Rotation.from_euler('zyx',
            v[:3]).inv(); turn.apply(y[:, 1:]), turn.magnitude(), turn.mean(p[:, 0]).as_matrix()
        transform.Rotation.from_matrix(transform.Rotation.from_mrp(x.T).as_matrix()).quat,
            transform.Slerp.init(jnp.arange(3.0), transform.Rotation.from_quat(y))(abs(f[0]) *
            2).as_matrix()
        """,
        **OPTIONS,
    ),
    *rows(
        SINGLE_AND_DOUBLE + COMPLEXES,
        """
        [signal.convolve(x, y[:2, :3], mode) for mode in ('full', 'same', 'valid')],
            signal.correlate(v, u, 'same')
        signal.fftconvolve(t, t[:, :2], 'same', (1, 2)), signal.convolve(v, u, 'valid', 'fft'),
            signal.convolve2d(x, m, 'same'), signal.correlate2d(m, x[:2, :2], 'same')
        lax.fft(x + 0j, 'fft', (3, 4)), lax.fft(image.reshape(-1)[:143] + 0j, 'ifft', (143,)),
            lax.fft(lax.fft(t.real, 'rfft', (3, 4)), 'irfft', (3, 5))
        lax.fft(x + 0j, 'irfft', (6,)), lax.fft(u.real, 'rfft', (7,))
        solvers.cg(m @ m.conj().T + 9 * jnp.eye(4), v, tol=1e-14, maxiter=6)[0]
        solvers.bicgstab(m + 9 * jnp.eye(4), v, tol=1e-14, maxiter=6)[0]
        solvers.gmres(lambda pair: [pair[0] * 9 + m @ pair[0], pair[1] * 2], [v, s], tol=1e-14,
            maxiter=2)[0]
        """,
        **OPTIONS,
    ),
    *rows(
        F32,
        """
        [stats.rankdata(r, method) for method in ('average', 'min', 'max', 'dense', 'ordinal')],
            stats.rankdata(x, axis=0)
        stats.mode(r), stats.mode(j, 1, keepdims=True), stats.sem(n, nan_policy='omit')
        """,
        smooth=False,
        **OPTIONS,
    ),
]
ROWS = with_definitions(DEFINITIONS, _ROWS)
