model: &model
  betas: [0.5, 1]
  blocks:
    - &first {dropout: 0.1, heads: 0x2}
    - <<: *first
      heads: ${model.limit}
  extra: {text: "a\tb", none: ~, numbers: !!python/tuple [.inf, 1_000, -1e-3]}
  folder: ~/${oc.env:SET}/${.name}
  head.heads: 7
  name: \${kept} ${oc.env:UNSET,other} ${model.betas[0]}
  patience: {hours: 1, seconds: 1.5}
  pooling: off
  share: "2"
  stages:
    1: |
      early
callbacks:
  - class_path: lightning.pytorch.callbacks.Stopper
    init_args: {heads: 1}
  - Saver
test:
  model.patience: 2 days, 0:30:00
