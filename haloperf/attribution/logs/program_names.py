"""The programs that icon4py renamed in January 2026, so that either name finds the same program."""

from collections.abc import Collection, Mapping
from typing import TypeVar

_Value = TypeVar("_Value")

# From C2SM/icon4py, commit 7d922d4.
_CURRENT = {
    "compute_derived_horizontal_winds_and_ke_and_contravariant_correction": "compute_diagnostics_from_normal_wind",
    "compute_contravariant_correction_and_advection_in_vertical_momentum_equation": (
        "compute_advection_in_predictor_vertical_momentum"
    ),
    "compute_advection_in_vertical_momentum_equation": "compute_advection_in_corrector_vertical_momentum",
    "compute_advection_in_horizontal_momentum_equation": "compute_advection_in_horizontal_momentum",
    "compute_theta_rho_face_values_and_pressure_gradient_and_update_vn": "compute_rho_theta_pgrad_and_update_vn",
    "interpolate_rho_theta_v_to_half_levels_and_compute_pressure_buoyancy_acceleration": (
        "compute_interpolation_and_nonhydro_buoy"
    ),
    "compute_averaged_vn_and_fluxes_and_prepare_tracer_advection": "compute_averaged_vn_and_fluxes",
}
_OTHER = _CURRENT | {new: old for old, new in _CURRENT.items()}


def current(name: str) -> str:
    """Return the name that a program has today."""
    return _CURRENT.get(name, name)


def other(name: str) -> str:
    """Return a renamed program's other name. Any other name stays as it is."""
    return _OTHER.get(name, name)


def respelled(by_name: Mapping[str, _Value], like: Collection[str]) -> dict[str, _Value]:
    """Give each program the name that it has in `like`. Where one side has both names, they are two programs."""

    def spelling(name: str) -> str:
        is_renamed = name not in like and other(name) in like and other(name) not in by_name
        return other(name) if is_renamed else name

    return {spelling(name): value for name, value in by_name.items()}
