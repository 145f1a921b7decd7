args: &id001 !!python/object:argparse.Namespace
  lr: !!python/object/apply:numpy._core.multiarray.scalar
  - !!python/object/apply:numpy.dtype
    args: [f8, false, true]
    state: !!python/tuple [3, <, null, null, null, -1, -1, 0]
  - !!binary |
    mpmZmZmZuT8=
again: *id001
activation: !!python/name:torch.nn.modules.activation.ReLU ''
folder: !!python/object/apply:pathlib.PosixPath [data, train]
ordered: !!python/object/apply:collections.OrderedDict [[[a, 1]]]
tags: !!set {a: null}
