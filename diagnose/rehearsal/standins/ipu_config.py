"""An IPUConfig that remembers what it was given, and where."""

import copy
import json
import os
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

from diagnose.memory.ipu.fields import CONFIG_NAME, FIELDS, effective
from diagnose.memory.ipu.records import Change, ConfigUse
from diagnose.records.evidence import Built
from diagnose.rehearsal.core import JobCode, needing
from diagnose.rehearsal.standins.absent import require

if TYPE_CHECKING:
    from typing import Self

_BOOLEANS = dict.fromkeys(("true", "1", "y", "yes"), True) | dict.fromkeys(("false", "0", "n", "no"), False)
_POSITIONAL = (
    *("replication_factor", "inference_replication_factor", "gradient_accumulation_steps", "layers_per_ipu"),
    *("inference_layers_per_ipu", "ipus_per_replica", "inference_ipus_per_replica"),
)


def _plain(value: Any) -> Any:
    """IPUConfig takes no tuple or array for a list, so anything else is kept as text."""
    require(value)
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    return value if type(value) in (int, float, bool, str, type(None)) else repr(value)


def _parsed(text: str, like: Any) -> Any:
    """As `update_from_string` reads it: by the type of the old value."""
    if isinstance(like, bool):
        return _BOOLEANS.get(text.lower(), text)
    try:
        return text if isinstance(like, str) else json.loads(text.replace(" ", ","))
    except ValueError:
        return text


class Config:
    code: JobCode
    use: ConfigUse

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(_POSITIONAL, args, strict=False)) | kwargs
        vars(self).update(use=ConfigUse(_plain(given), built=self.code.built(self)), mode="training")

    def __getattr__(self, name: str) -> Any:
        if name not in FIELDS:
            raise AttributeError(f"'IPUConfig' object has no attribute '{name}'")
        return effective(self.use)[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FIELDS:
            self.change(name, value, "assignment")
        else:
            vars(self)[name] = value

    def __repr__(self) -> str:
        return f"IPUConfig {self.to_json_string()}"

    def change(self, name: str, value: Any, origin: Literal["keyword", "assignment", "argument", "overrides"]) -> None:
        self.use.changes.append(Change(name, _plain(value), origin, self.code.site()))

    @classmethod
    def _loaded(cls, method: str, given: Any, keywords: dict[str, Any], file: str | None = None) -> "Self":
        config = cls(**given)
        vars(config)["use"] = replace(config.use, built=Built(method, cls.code.site()), file=file)
        for name in filter(FIELDS.__contains__, keywords):  # Others are dropped without a word.
            config.change(name, keywords[name], "keyword")
        return config

    @classmethod
    def _from_file(cls, method: str, path: str, keywords: dict[str, Any]) -> "Self":
        given, file = cls.code.files.read_json(path)
        return cls._loaded(method, given, keywords, file)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> "Self":
        return cls._loaded("from_dict", config_dict, kwargs)

    @classmethod
    def from_json_file(cls, json_file: Any) -> "Self":
        return cls._from_file("from_json_file", cls.code.files.located(json_file), {})

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, **kwargs: Any) -> "Self":
        name = require(pretrained_model_name_or_path)
        with needing("IPU config", name):
            path = cls.code.files.located(name)
            if os.path.isdir(path):
                path = os.path.join(path, kwargs.get("subfolder") or "", CONFIG_NAME)
            elif not os.path.isfile(path):
                import huggingface_hub

                options = {key: kwargs.get(key) for key in ("revision", "subfolder")}
                token = kwargs.get("token") or kwargs.get("use_auth_token")
                path = huggingface_hub.hf_hub_download(path, CONFIG_NAME, token=token, **options)
            return cls._from_file("from_pretrained", path, kwargs)

    def update(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    def update_from_string(self, text: str) -> None:
        for name, _, value in (pair.partition("=") for pair in text.split(",")):
            self.change(name, _parsed(value, effective(self.use).get(name)), "overrides")

    def train(self) -> "Self":
        self.mode = "training"
        return self

    def eval(self) -> "Self":
        self.mode = "inference"
        return self

    def batch_size_factor(self, for_inference: bool = False) -> int:
        if for_inference:
            return int(self.inference_replication_factor * self.inference_device_iterations)
        return int(self.replication_factor * self.device_iterations * self.gradient_accumulation_steps)

    def to_options(self, for_inference: bool = False, compile_only: bool = False) -> Any:
        return SimpleNamespace(micro_batches=self.batch_size_factor(for_inference))

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(effective(self.use))

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, sort_keys=True)

    def to_json_file(self, json_file_path: Any) -> None:
        with open(json_file_path, "w", encoding="utf-8") as stream:
            stream.write(self.to_json_string())

    def save_pretrained(self, save_directory: Any, **_: Any) -> None:
        os.makedirs(save_directory, exist_ok=True)
        self.to_json_file(os.path.join(save_directory, CONFIG_NAME))


def config_class(code: JobCode) -> type[Config]:
    return type("IPUConfig", (Config,), {"code": code})
