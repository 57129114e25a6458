"""The derivative of a smooth kernel with respect to a metric, which is again a sum of products."""

from .terms import Factor, KernelTerms, Metric, ProfileKind, Term

# A metric, and whether it is relative to its median.
type MetricKey = tuple[Metric, bool]


def differentiate_terms(terms: KernelTerms) -> dict[MetricKey, KernelTerms]:
    """Applies the product rule. Raises `NotImplementedError` for a kernel with a cusp."""
    derivatives: dict[MetricKey, KernelTerms] = {}
    for weight, factors in terms:
        for index, factor in enumerate(factors):
            if factor.profile is ProfileKind.IS_ZERO:
                continue
            coefficient, derivative = _differentiate_factor(factor)
            term = Term(weight * coefficient, (*factors[:index], derivative, *factors[index + 1 :]))
            key = factor.metric, factor.is_relative
            derivatives[key] = (*derivatives.get(key, ()), term)
    return derivatives


def _differentiate_factor(factor: Factor) -> tuple[float, Factor]:
    scale, exponent = factor.scale, factor.exponent
    match factor.profile:
        case ProfileKind.EXPONENTIAL if factor.metric is not Metric.CITYBLOCK:
            return -scale, factor
        case ProfileKind.MATERN_3_2:
            return -scale * scale / 2, factor._replace(profile=ProfileKind.ROOT_EXPONENTIAL)
        case ProfileKind.MATERN_5_2:
            return -scale * scale / 6, factor._replace(profile=ProfileKind.MATERN_3_2)
        case ProfileKind.INVERSE_POWER:
            return -exponent * scale, factor._replace(exponent=exponent + 1)
        case ProfileKind.POWER if exponent > 1:
            return exponent * scale, factor._replace(exponent=exponent - 1)
        case ProfileKind.POWER:
            return scale, factor._replace(scale=0.0, offset=1.0)
    raise NotImplementedError(
        "the Laplacian and energy kernels have a cusp at distance 0, and no second derivatives; "
        'use a smooth kernel such as "matern" or "rational_quadratic"'
    )
