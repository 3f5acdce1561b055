"""Sorts the variables that a job's command sets. A shell script must not be able to steer the guard."""

import re
from collections.abc import Mapping

from diagnose.runner.caches import OUR_VARIABLES

# The libraries read these as they are imported, which is before the job starts.
_AT_IMPORT = (
    *("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"),
    *("TRANSFORMERS_OFFLINE", "TF_USE_LEGACY_KERAS"),
)
_STEER_THE_NETWORK = re.compile(r"HF_ENDPOINT|\w*_PROXY|SSL_CERT_\w+|\w*_CA_BUNDLE", re.IGNORECASE)
# They would make libraries reach for other processes, or belong to an interpreter that is running already.
_OF_THE_LAUNCH = re.compile(
    r"(LOCAL_|NODE_|GROUP_)?(RANK|WORLD_SIZE)|ACCELERATE_USE_\w+|PATH|HOME|PYTHONHOME|(DY)?LD_\w+|DIAGNOSE_\w+"
    r"|TRANSFORMERS_CACHE"
)


def for_server(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name in _AT_IMPORT}


def for_job(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if not (name in OUR_VARIABLES or _STEER_THE_NETWORK.fullmatch(name) or _OF_THE_LAUNCH.fullmatch(name))
    }


def withheld(environment: Mapping[str, str]) -> list[str]:
    """Those whose absence a user may notice."""
    return list(filter(_STEER_THE_NETWORK.fullmatch, environment))
