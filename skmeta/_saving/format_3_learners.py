"""Upgrades of the records inside a learner, from format 3 to format 4. `format_3` applies them."""

from skmeta._saving.records import NAME_KEY, State

# For each kind of record, the fields that format 4 has under another name.
_RENAMED_FIELDS = {
    "descent_constants": {"spread_step": "std_step", "smallest_spread": "smallest_std"},
    "last_layer_learner": {
        "blind_link": "ridge_link",
        "price_scale": "kl_scale",
        "second_price": "second_kl_coefficient",
    },
    "linear_posterior": {"root": "covariance_factor", "kept": "prior_variance"},
}


def upgraded_record(old: State) -> State:
    """One record of a prior or of an adapted model. The records inside it are upgraded already."""
    new_names = _RENAMED_FIELDS.get(old[NAME_KEY], {})
    return {new_names.get(name, name): value for name, value in old.items()}
