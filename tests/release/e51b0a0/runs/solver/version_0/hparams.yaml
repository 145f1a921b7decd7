class_dim: null
eval_path: ""
ignore_index: -100
loss: mse_loss
metrics: []
path: heat.pt2
