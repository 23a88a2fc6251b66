"""The library's messages name Python arguments. On the command line they name flags."""

TRANSLATIONS = {
    "`clear=True`": "-clear",
    "`backup`": "-backup",
    "`names`": "-names",
    "`half`": "-half",
    "`out`": "-out",
    "`holdout`": "-holdout",
    "give its network as `source`": "name its cfg with -weights_cfg",
    "remat=1 or precision=bfloat16 in [net]": "-set net.remat=1, -set net.precision=bfloat16",
    "its module imported first": "-import MODULE",
    "which a picture from `jd.batches` shows": "which `check -show_imgs` shows",
    "`loss=jd.distillation(...)`": "-teacher WEIGHTS",
    "it is a detector": "use `jdarknet detector`",
    "it is recurrent": "use `jdarknet rnn`",
}


def in_flags(message: object) -> str:
    text = str(message)
    for python, flag in TRANSLATIONS.items():
        text = text.replace(python, flag)
    return text
