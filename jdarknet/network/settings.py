"""The [net] section."""

from collections.abc import Mapping
from typing import ClassVar

from jdarknet.formats import limits
from jdarknet.formats.errors import DarknetError
from jdarknet.layers.base import Shape
from jdarknet.layers.dialect import ALEXEYAB, PJREDDIE
from jdarknet.layers.keys import Spec, key

_POLICIES = ("constant", "step", "steps", "exp", "poly", "sigmoid", "random", "sgdr")


class Settings(Spec):
    """The input, the update rule and its schedule, and the augmentation.

    Attributes:
        width: of the input.
        height: of the input.
        channels: of the input.
        inputs: the size of a flat input, in place of those three.
        batch: the images, or sequences, in an iteration.
        subdivisions: runs a batch in this many slices, to save memory. Batch norm sees one slice.
        time_steps: the length of a training sequence.
        precision: of the arithmetic. Weights, statistics and the loss stay float32. This key is jdarknet's.
        remat: computes outputs again in the backward pass, to save memory. This key is jdarknet's.
        learning_rate: the rate that the policy scales.
        momentum: that of SGD.
        decay: this much of each weight is added to its gradient.
        adam: uses Adam in place of SGD.
        b1: Adam's decay of the mean.
        b2: Adam's decay of the square.
        eps: Adam's ε; by default 1e-7 for pjreddie and 1e-6 for AlexeyAB.
        clip: each update clamps the weights of convolutions to this magnitude; 0 does not.
        ema_alpha: the decay of an average of the weights, which starts halfway and replaces them 1,000 iterations
            before the end.
        distill: the share of the loss that follows a teacher. This key is jdarknet's.
        distill_temperature: softens the teacher's and the student's probabilities. This key is jdarknet's.
        max_batches: the last iteration.
        policy: the rate's factor at iteration i: 1; scale^⌊i/step⌋; the `scales` of the `steps` passed; gamma^i; (1 -
            i/max_batches)^power; σ(gamma·(step - i)); a uniform draw to the `power`; or cosines with restarts.
        burn_in: until this iteration the factor is (i/burn_in)^power.
        power: the exponent of `burn_in`, poly and random.
        step: the period of the policy step, or the midpoint of sigmoid.
        scale: the factor for each period of the policy step.
        steps: the iterations at which the policy steps changes the rate.
        scales: the factor at each of `steps`.
        gamma: the base of exp, or the steepness of sigmoid.
        learning_rate_min: the rate at the end of each cycle of sgdr.
        sgdr_cycle: the length of the first cycle; by default `max_batches`.
        sgdr_mult: each cycle is this many times as long as the last.
        flip: mirrors half of the training images.
        hue: turns the hue by up to this share of the circle.
        saturation: multiplies or divides the saturation by up to this.
        exposure: multiplies or divides the brightness by up to this.
        angle: turns a classifier's images by up to this many degrees.
        aspect: stretches a classifier's images by up to this factor.
        min_crop: the least that a classifier's image has its short side scaled to, before the crop; by default `width`.
        max_crop: the most; by default twice `width`.
        min_ratio: `min_crop` as a multiple of `width`.
        max_ratio: `max_crop` as a multiple of `width`.
        blur: blurs some images. For a detector, 1 spares the objects; a larger number is the widest kernel.
        gaussian_noise: adds noise of this deviation, out of 255, to half of the images.
        mixup: averages two images. Half of the images are mixed, by one of the methods that are on.
        cutmix: pastes a patch of another image.
        mosaic: joins parts of four images.
        letter_box: a detector's images keep their aspect ratio, with padding.
        resize_step: the sizes of `random` are multiples of this.
        label_smooth_eps: this share of a classifier's truth is spread over the other classes.
        track: a detector's sequences are frames that follow each other in the list.
        augment_speed: with `track`, a sequence takes up to every nth frame.
        contrastive: each pair of a detector's images shows one picture twice, for [contrastive].
        contrastive_jit_flip: the two have different crops and flips.
        contrastive_color: the two have different colours.

    Example:
        >>> jd.Settings(width=32, height=32, channels=3, batch=64, subdivisions=4).mini_batch
        16
    """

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
    distill: float = key(default=0.0, low=0, high=1, training=True)
    distill_temperature: float = key(default=2.0, low=0.01, training=True)

    max_batches: int = key(default=0, low=0, training=True)
    policy: str = key(default="constant", choices=_POLICIES, own_words={"sgdr": ALEXEYAB}, training=True)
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
