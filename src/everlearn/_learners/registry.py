"""Methods by name. A method's module is imported only when it is used."""

import importlib
from typing import TYPE_CHECKING, Any

from everlearn._core.errors import FileError, InputError, ModelFileError, reason
from everlearn._core.files import PathLike
from everlearn._storage import model_file

if TYPE_CHECKING:
    from everlearn._learners.base import Learner

_METHODS = {
    "varigrow": ("varigrow.learner", "VariGrow"),
    "cudos": ("cudos.learner", "CUDOS"),
    "er-ace": ("comparisons.er_ace", "ErAce"),
    "finetune": ("comparisons.finetune", "Finetune"),
    "er": ("comparisons.er", "Er"),
    "der++": ("comparisons.der_plus_plus", "DerPlusPlus"),
    "slda": ("comparisons.slda", "Slda"),
    "cn-dpm": ("comparisons.cn_dpm", "CnDpm"),
    "joint": ("comparisons.joint", "Joint"),
    "icarl": ("comparisons.icarl", "Icarl"),
    "ucir": ("comparisons.ucir", "Ucir"),
    "bic": ("comparisons.bic", "Bic"),
    "wa": ("comparisons.wa", "Wa"),
    "podnet": ("comparisons.podnet", "Podnet"),
    "aanets": ("comparisons.aanets", "Aanets"),
    "rpsnet": ("comparisons.rpsnet", "Rpsnet"),
    "der": ("comparisons.der", "Der"),
    "vae": ("comparisons.vae", "Vae"),
    "tc-vae": ("comparisons.tc_vae", "TcVae"),
    "capacity-vae": ("comparisons.capacity_vae", "CapacityVae"),
    "continual-tc-vae": ("comparisons.continual_tc_vae", "ContinualTcVae"),
    "continual-vq-vae": ("comparisons.continual_vq_vae", "ContinualVqVae"),
    "vase": ("comparisons.vase", "Vase"),
    "curl": ("comparisons.curl", "Curl"),
    "lgm": ("comparisons.lgm", "Lgm"),
}


def methods() -> list[str]:
    """Every name that `create` takes."""
    return list(_METHODS)


def create(method: str, **settings: Any) -> Any:
    """A new, untrained model of the named method."""
    return learner_class(method)(**settings)


def load(path: PathLike, *, device: str | None = None) -> Any:
    """Open a saved model, ready to answer or to go on learning. No code is run from the file.

    Args:
        path: A file written by `save` or by `everlearn learn`.
        device: Where to run. By default the model's own setting, or `"auto"` if this machine
            lacks that device.
    """
    from everlearn._nn.devices import is_available, resolve_device

    header, state = model_file.read(path)
    if header["method"] not in methods():
        raise ModelFileError(
            f"{path} holds a {header['method']!r} model, which this version lacks; "
            "upgrade Everlearn"
        )
    if device is not None:
        resolve_device(device)  # a bad argument is not the file's fault
    try:
        settings = header["settings"]
        device = device or (settings["device"] if is_available(settings["device"]) else "auto")
        model = learner_class(header["method"])(**{**settings, "device": device})
        if shape := header["image_shape"]:  # held to the settings' bounds before memory is taken
            model._SETTINGS.resolve({**settings, "image_size": shape[1], "channels": shape[2]})
        model._restore(header, state)
    except Exception as error:
        if isinstance(error, FileError) or isinstance(error.__cause__, ImportError):
            raise  # what is missing is another file, or an extra
        raise ModelFileError(
            f"{path} is damaged: its contents do not fit its header ({reason(error):.200})"
        ) from error
    return model


def learner_class(method: str) -> "type[Learner[Any]]":
    name = str(method).lower().replace("_", "-")
    if name not in _METHODS:
        raise InputError(f"unknown method {method!r}; the methods are {', '.join(_METHODS)}")
    module, attribute = _METHODS[name]
    found: type[Learner[Any]] = getattr(
        importlib.import_module(f"everlearn._learners.{module}"), attribute
    )
    return found
