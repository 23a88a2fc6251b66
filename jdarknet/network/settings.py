"""The [net] section."""

from collections.abc import Mapping
from typing import ClassVar

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.layers.base import Shape
from jdarknet.layers.dialect import ALEXEYAB, PJREDDIE
from jdarknet.layers.keys import Spec, key

_POLICIES = dict.fromkeys(("constant", "step", "steps", "exp", "poly", "sigmoid", "random")) | {"sgdr": ALEXEYAB}


class Settings(Spec):
    """The input, the update rule and its schedule, and the augmentation. `precision` and `remat` are jdarknet's."""

    sections = ("net", "network")
    inert = (
        "loss_scale",
        "max_chart_loss",
        "mosaic_bound",  # boxes always end with their part of a mosaic
        "optimized_memory",
        "show_receptive_field",
        "try_fix_nan",
        "use_cuda_graph",
        "workspace_size_limit_MB",
    )
    refused_in_training: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("adversarial_lr", "attention", "dynamic_minibatch", "unsupervised", "notruth"), "0"),
        **dict.fromkeys(("badlabels_rejection_percentage", "num_sigmas_reject_badlabels", "equidistant_point"), "0"),
        **dict.fromkeys(("weights_reject_freq", "center", "random"), "0"),
        **dict.fromkeys(("sequential_subdivisions", "seq_scales"), "1"),
    }

    width: int = key(default=0, low=0)
    height: int = key(default=0, low=0)
    channels: int = key(default=0, low=0)
    inputs: int = key(default=0, low=0)
    batch: int = key(default=1, low=1, high=limits.BATCH, training=True)
    subdivisions: int = key(default=1, low=1, training=True)
    time_steps: int = key(default=1, low=1, high=limits.BATCH)
    precision: str = key(default="float32", choices=("float32", "bfloat16"))
    remat: bool = False

    learning_rate: float = key(default=0.001, low=0, training=True)
    momentum: float = key(default=0.9, low=0, high=1, training=True)
    decay: float = key(default=0.0001, low=0, training=True)
    adam: bool = False
    b1: float = key(default=0.9, name="B1", low=0, high=1, training=True)
    b2: float = key(default=0.999, name="B2", low=0, high=1, training=True)
    eps: float | None = key(default=None, low=0, training=True)
    clip: float = key(default=0.0, low=0, only=PJREDDIE, training=True)
    ema_alpha: float = key(default=0.0, low=0, high=1, only=ALEXEYAB, training=True)

    max_batches: int = key(default=0, low=0, training=True)
    policy: str = key(default="constant", choices=_POLICIES, training=True)
    burn_in: int = key(default=0, low=0, training=True)
    power: float = 4.0
    step: int = key(default=1, low=1, training=True)
    scale: float = 1.0
    steps: tuple[int, ...] | None = None
    scales: tuple[float, ...] | None = None
    gamma: float = 1.0
    learning_rate_min: float = key(default=0.00001, low=0, only=ALEXEYAB, training=True)
    sgdr_cycle: int | None = key(default=None, low=1, only=ALEXEYAB, training=True)
    sgdr_mult: int = key(default=2, low=1, only=ALEXEYAB, training=True)

    flip: bool = key(default=True, only=ALEXEYAB)
    hue: float = key(default=0.0, low=-100, high=100, training=True)
    saturation: float = key(default=1.0, low=0.01, high=100, training=True)
    exposure: float = key(default=1.0, low=0.01, high=100, training=True)
    angle: float = 0.0
    aspect: float = key(default=1.0, low=0.01, high=100, training=True)
    min_crop: int | None = key(default=None, low=1, training=True)
    max_crop: int | None = key(default=None, low=1, training=True)
    min_ratio: float | None = key(default=None, low=0.01, high=100, only=PJREDDIE, training=True)
    max_ratio: float | None = key(default=None, low=0.01, high=100, only=PJREDDIE, training=True)
    blur: int = key(default=0, low=0, high=limits.WINDOW, only=ALEXEYAB, training=True)
    gaussian_noise: int = key(default=0, low=0, only=ALEXEYAB, training=True)
    mixup: int = key(default=0, low=0, high=1, only=ALEXEYAB, training=True)
    cutmix: bool = key(default=False, only=ALEXEYAB)
    mosaic: bool = key(default=False, only=ALEXEYAB)
    letter_box: bool = key(default=False, only=ALEXEYAB)
    resize_step: int = key(default=32, low=1, only=ALEXEYAB, training=True)
    label_smooth_eps: float = key(default=0.0, low=0, high=1, only=ALEXEYAB, training=True)
    track: bool = key(default=False, only=ALEXEYAB)
    augment_speed: int = key(default=2, low=1, only=ALEXEYAB, training=True)
    contrastive: bool = key(default=False, only=ALEXEYAB)
    contrastive_jit_flip: bool = key(default=False, only=ALEXEYAB)
    contrastive_color: bool = key(default=False, only=ALEXEYAB)

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.input_shape) < 1:
            raise self.fault("[net] needs width, height and channels, or else inputs")

    def training_faults(self) -> list[DarknetError]:
        faults = super().training_faults()
        if self.policy == "steps" and not (self.steps and self.scales and len(self.steps) == len(self.scales)):
            faults.append(self.fault("policy=steps needs steps= and scales= with equally many numbers", "scales"))
        return faults

    @property
    def input_shape(self) -> Shape:
        return (self.height, self.width, self.channels) if self.height or self.width else (self.inputs,)

    @property
    def mini_batch(self) -> int:
        """The images, or sequences, in one subdivision."""
        return max(self.batch // self.subdivisions, 1)

    @property
    def whole_batch(self) -> int:
        """The images, or sequences, in one iteration."""
        return self.mini_batch * min(self.subdivisions, self.batch)

    @property
    def images_per_iteration(self) -> int:
        return self.whole_batch * self.time_steps
