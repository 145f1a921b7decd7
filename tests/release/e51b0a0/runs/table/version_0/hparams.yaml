class_dim: null
eval_path: ""
ignore_index: -100
loss: cross_entropy
metrics:
  - accuracy
path: net.pt2
